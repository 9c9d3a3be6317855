caravan_library(test_support SOURCES files.cc USES caravan_base GTest::gmock)
target_compile_definitions(caravan_test_support PRIVATE CARAVAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

caravan_library(tiny_model
  SOURCES checkpoint_writer.cc family_reference.cc random_tensors.cc tiny_model.cc tiny_safetensors.cc
  USES caravan_model caravan_test_support
  PRIVATE_USES nlohmann_json::nlohmann_json
)
caravan_library(random_matrix SOURCES random_matrix.cc USES caravan_formats)
target_compile_options(caravan_random_matrix PRIVATE -O2)
caravan_library(test_devices SOURCES devices.cc USES caravan_cpu caravan_cuda caravan_test_support)
caravan_library(tensor_file SOURCES tensor_file.cc USES caravan_model caravan_test_support)
