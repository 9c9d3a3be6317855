caravan_test(client SOURCES plain_text_test.cc workload_test.cc USES caravan_client)
caravan_test(cli SOURCES divergence_test.cc inspect_test.cc tokenize_test.cc USES caravan_cli caravan_tiny_model)
