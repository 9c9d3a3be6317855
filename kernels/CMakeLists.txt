caravan_library(formats SOURCES format.cc USES caravan_base PRIVATE_USES absl::strings)
target_compile_options(caravan_formats PRIVATE -O2)
