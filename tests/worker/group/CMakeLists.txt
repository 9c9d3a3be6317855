caravan_test(group SOURCES exchange_test.cc USES caravan_group_port)

find_package(benchmark REQUIRED)
add_executable(exchange_benchmark exchange_benchmark.cc)
target_link_libraries(exchange_benchmark PRIVATE caravan_group_port benchmark::benchmark_main)
