caravan_test(supervisor SOURCES fake_fleet.cc supervisor_test.cc USES caravan_coordinator)
