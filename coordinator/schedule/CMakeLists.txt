find_package(OpenSSL REQUIRED)

caravan_library(scheduler
  SOURCES
    composer.cc
    disk_trail.cc
    draft_relay.cc
    flight.cc
    model_drafter.cc
    pacing.cc
    placer.cc
    prefix_cache.cc
    prepared_request.cc
    recovery.cc
    request_check.cc
    rounding.cc
    scheduler.cc
    sequence.cc
    step_times.cc
    suspicion.cc
    text_drafter.cc
  USES caravan_base
  PRIVATE_USES OpenSSL::Crypto
)
