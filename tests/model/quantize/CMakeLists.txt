caravan_test(quantizer
  SOURCES choice_test.cc imatrix_test.cc output_test.cc
  USES caravan_probe caravan_quantizer caravan_stage caravan_tiny_model
)

find_package(benchmark REQUIRED)
add_executable(quantize_benchmark quantize_benchmark.cc)
target_link_libraries(quantize_benchmark PRIVATE caravan_quantize benchmark::benchmark)
