caravan_test(scheduler
  SOURCES
    fake_model.cc
    fake_pipeline.cc
    pacing_test.cc
    prompt_cache_test.cc
    scheduler_simulation_test.cc
    scheduler_test.cc
    timed_cluster.cc
  USES caravan_scheduler
)
