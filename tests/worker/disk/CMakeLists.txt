caravan_test(disk SOURCES cache_engine_test.cc USES caravan_cpu caravan_disk)
