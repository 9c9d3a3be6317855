find_package(OpenSSL REQUIRED)

caravan_library(scheduler
  SOURCES
    batch/batch_builder.cc
    batch/chunk_size.cc
    batch/step_time_model.cc
    cache/disk_cache_client.cc
    cache/page_manager.cc
    cache/prefix_cache.cc
    cache/prefix_identity.cc
    cache/rounding.cc
    draft/draft_relay.cc
    draft/model_drafter.cc
    draft/ngram_drafter.cc
    draft/speculator.cc
    draft/window_size.cc
    fault_isolator.cc
    in_flight_step.cc
    prepared_request.cc
    request_check.cc
    scheduler.cc
    sequence.cc
  USES caravan_base
  PRIVATE_USES OpenSSL::Crypto
)
