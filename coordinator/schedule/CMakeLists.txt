caravan_library(scheduler
  SOURCES
    scheduler.cc
    sequence.cc
  USES caravan_proto
)
