caravan_library(test_cluster
  SOURCES test_cluster.cc
  USES caravan_coordinator caravan_test_support caravan_tiny_model GTest::gmock
)
target_compile_definitions(caravan_test_cluster PUBLIC CARAVAN_PROGRAM="$<TARGET_FILE:caravan>")

caravan_test(cluster
  SOURCES cache_reuse_test.cc failure_test.cc group_test.cc launch_test.cc lifecycle_test.cc rescale_test.cc same_tokens_test.cc serving_test.cc storage_test.cc
  USES caravan_http caravan_tensor_file caravan_test_cluster
)
add_dependencies(cluster_test caravan)
