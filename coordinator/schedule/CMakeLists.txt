caravan_library(scheduler
  SOURCES
    draft_relay.cc
    scheduler.cc
    sequence.cc
  USES caravan_proto
)
