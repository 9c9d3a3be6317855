caravan_test(cluster
  SOURCES group_test.cc launch_test.cc lifecycle_test.cc same_tokens_test.cc serving_test.cc storage_test.cc test_cluster.cc
  USES caravan_http caravan_tensor_file caravan_tiny_model
)
target_compile_definitions(cluster_test PRIVATE CARAVAN_PROGRAM="$<TARGET_FILE:caravan>")
add_dependencies(cluster_test caravan)
