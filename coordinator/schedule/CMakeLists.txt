find_package(OpenSSL REQUIRED)

caravan_library(scheduler
  SOURCES
    cache/disk_trail.cc
    cache/placer.cc
    cache/prefix_cache.cc
    cache/rounding.cc
    composer.cc
    draft/draft_relay.cc
    draft/model_drafter.cc
    draft/text_drafter.cc
    flight.cc
    pacing.cc
    prepared_request.cc
    recovery.cc
    request_check.cc
    scheduler.cc
    sequence.cc
    step_times.cc
    suspicion.cc
  USES caravan_base
  PRIVATE_USES OpenSSL::Crypto
)
