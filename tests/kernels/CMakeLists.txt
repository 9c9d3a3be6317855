caravan_test(sampler SOURCES sampler_test.cc USES caravan_sampler)
