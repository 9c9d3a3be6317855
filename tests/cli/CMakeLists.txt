caravan_test(client SOURCES workload_test.cc USES caravan_client)
