caravan_library(test_support SOURCES files.cc USES caravan_base GTest::gmock)
target_compile_definitions(caravan_test_support PRIVATE CARAVAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
