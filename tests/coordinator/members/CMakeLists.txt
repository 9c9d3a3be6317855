caravan_test(supervisor SOURCES attended_crew_test.cc fake_fleet.cc supervisor_test.cc USES caravan_coordinator)
