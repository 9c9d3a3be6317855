find_package(absl REQUIRED)
find_package(OpenSSL REQUIRED)
# Its CMake package would also need the libraries of its HTTP server.
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)

# embed(NAME FILE...) writes NAME.inc: the files of page/, joined, as a string literal.
function(embed name)
  set(text "")
  foreach(file IN LISTS ARGN)
    file(READ page/${file} part)
    string(APPEND text "${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
  endforeach()
  file(CONFIGURE OUTPUT ${name}.inc CONTENT [[R"embedded(@text@)embedded"]] @ONLY)
endfunction()

embed(markup index.html)
embed(style style.css)
embed(script text.js api.js history.js speeds.js pipeline.js chat.js main.js)

caravan_library(monitor
  SOURCES
    cluster_metrics.cc
    monitor.cc
    page.cc
  USES caravan_coordinator
  PRIVATE_USES absl::strings nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::PROMETHEUS
)
target_include_directories(caravan_monitor PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
