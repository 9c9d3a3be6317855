caravan_test(supervisor
  SOURCES fake_fleet.cc keep_alive_launcher_test.cc supervisor_test.cc worker_health_test.cc
  USES caravan_coordinator
)
