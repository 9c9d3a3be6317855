caravan_test(disk SOURCES cache_keeper_test.cc USES caravan_cpu caravan_disk)
