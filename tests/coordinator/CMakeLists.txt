add_subdirectory(http)
add_subdirectory(members)
add_subdirectory(monitor)
add_subdirectory(schedule)
add_subdirectory(text)
caravan_test(planner
  SOURCES cluster_file_test.cc plan_group_test.cc plan_support.cc plan_test.cc prediction_test.cc replan_test.cc
  USES caravan_planner
)
