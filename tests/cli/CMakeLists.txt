caravan_test(client SOURCES workload_test.cc USES caravan_client)
caravan_test(cli SOURCES inspect_test.cc tokenize_test.cc USES caravan_cli caravan_tiny_model)
