caravan_test(monitor SOURCES monitor_test.cc USES caravan_monitor nlohmann_json::nlohmann_json)
