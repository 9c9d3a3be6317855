caravan_test(stage
  SOURCES conformance_test.cc containers_test.cc pipeline.cc stage_test.cc
  USES caravan_stage caravan_tensor_file caravan_test_devices caravan_tiny_model nlohmann_json::nlohmann_json
)
