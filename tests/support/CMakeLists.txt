caravan_library(test_support SOURCES files.cc USES caravan_base GTest::gmock)
target_compile_definitions(caravan_test_support PRIVATE CARAVAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

caravan_library(tiny_model SOURCES checkpoint_writer.cc random_tensors.cc tiny_model.cc USES caravan_formats)
