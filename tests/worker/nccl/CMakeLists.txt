if(NOT TARGET caravan_nccl_headers)
  return()
endif()

# It has the real library's name, so a program that is linked to it, or told its folder, loads it in the usual way.
add_library(caravan_fake_nccl SHARED fake_nccl.cc)
target_link_libraries(caravan_fake_nccl PRIVATE caravan_options caravan_nccl_headers ${CMAKE_DL_LIBS})
set_target_properties(caravan_fake_nccl PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)

caravan_test(nccl SOURCES routes_test.cc USES caravan_fake_nccl caravan_nccl caravan_test_devices)
set(emulated CARAVAN_EMULATED=$<STREQUAL:${CARAVAN_CUDA},EMULATED>)
target_compile_definitions(nccl_test PRIVATE ${emulated})
if(CARAVAN_CUDA STREQUAL "EMULATED")
  # The fake NCCL has the emulator run the kernels before a transfer.
  target_link_options(caravan_cuda_emulator INTERFACE LINKER:--export-dynamic-symbol=cudaStreamSynchronize)
endif()

caravan_test(nccl_cluster SOURCES cluster_test.cc USES caravan_communicators caravan_cuda caravan_test_cluster)
target_compile_definitions(nccl_cluster_test PRIVATE ${emulated} CARAVAN_FAKE_NCCL="$<TARGET_FILE_DIR:caravan_fake_nccl>")
add_dependencies(nccl_cluster_test caravan caravan_fake_nccl)
