find_package(OpenSSL REQUIRED)

caravan_library(scheduler
  SOURCES
    composer.cc
    disk_trail.cc
    draft_relay.cc
    model_drafter.cc
    pacing.cc
    placer.cc
    prefix_cache.cc
    request_check.cc
    scheduler.cc
    sequence.cc
    step_times.cc
    text_drafter.cc
  USES caravan_base
  PRIVATE_USES OpenSSL::Crypto
)
