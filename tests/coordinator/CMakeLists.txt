add_subdirectory(http)
add_subdirectory(text)
caravan_test(scheduler SOURCES roster_test.cc scheduler_simulation_test.cc scheduler_test.cc USES caravan_scheduler)
caravan_test(planner SOURCES cluster_file_test.cc plan_test.cc USES caravan_planner)
