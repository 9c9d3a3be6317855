caravan_test(sampler SOURCES sampler_test.cc USES caravan_sampler)
caravan_test(quantize SOURCES quantize_test.cc USES caravan_quantize)
caravan_test(kernels
  SOURCES cpu_test.cc format_test.cc mixer_test.cc product_test.cc
  USES caravan_random_matrix caravan_tensor_file caravan_test_devices
)
caravan_test(cuda SOURCES cuda_schedule_test.cc cuda_test.cc USES caravan_random_matrix caravan_test_devices)
if(CARAVAN_CUDA STREQUAL "EMULATED")
  target_sources(cuda_test PRIVATE cuda_emulated_test.cc)
  target_compile_definitions(cuda_test PRIVATE CARAVAN_EMULATED)
endif()

find_package(benchmark REQUIRED)
add_executable(product_benchmark product_benchmark.cc)
target_link_libraries(product_benchmark PRIVATE caravan_cpu caravan_random_matrix benchmark::benchmark)

add_executable(format_models format_models.cc)
target_link_libraries(format_models PRIVATE caravan_random_matrix caravan_tiny_model)
