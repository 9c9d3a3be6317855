find_package(nlohmann_json REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

caravan_library(text
  SOURCES
    marked_text.cc
    stop_strings.cc
  USES caravan_base nlohmann_json::nlohmann_json
  PRIVATE_USES PkgConfig::PCRE2 PkgConfig::UTF8PROC
)
