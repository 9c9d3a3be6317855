caravan_test(base SOURCES numa_test.cc parse_test.cc process_test.cc sha256_test.cc USES caravan_base)
