caravan_test(base SOURCES parse_test.cc process_test.cc USES caravan_base)
