add_subdirectory(disk)
add_subdirectory(group)
add_subdirectory(nccl)
caravan_test(stage
  SOURCES
    bias_test.cc
    conformance_test.cc
    containers_test.cc
    cuda_stage_test.cc
    dense_type_test.cc
    expert_store_test.cc
    families_test.cc
    layer_kinds_test.cc
    loop_test.cc
    pipeline.cc
    share_test.cc
    stage_test.cc
    step_test.cc
  USES
    caravan_group caravan_layers caravan_quantize caravan_quantizer caravan_random_matrix caravan_stage caravan_store
    caravan_tensor_file caravan_test_devices caravan_tiny_model nlohmann_json::nlohmann_json
)
if(CARAVAN_CUDA STREQUAL "EMULATED")
  set_source_files_properties(cuda_stage_test.cc PROPERTIES COMPILE_DEFINITIONS CARAVAN_EMULATED)
endif()
