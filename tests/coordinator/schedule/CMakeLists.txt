caravan_test(scheduler
  SOURCES
    fake_model.cc
    fake_pipeline.cc
    ngram_drafter_test.cc
    prefix_identity_test.cc
    prompt_cache_test.cc
    scheduler_simulation_test.cc
    scheduler_test.cc
    throughput_test.cc
    timed_cluster.cc
  USES caravan_scheduler
)
