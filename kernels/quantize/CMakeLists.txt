caravan_library(quantize SOURCES portable.cc quantize.cc USES caravan_formats)
# Every machine must get the same bytes, so the compiler may not fuse multiplies with adds.
target_compile_options(caravan_quantize PRIVATE -O2 -fno-trapping-math -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(caravan_quantize PRIVATE avx2.cc)
  set_source_files_properties(avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
