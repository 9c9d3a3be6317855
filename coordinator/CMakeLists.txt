add_subdirectory(text)

caravan_library(scheduler
  SOURCES
    roster.cc
    scheduler.cc
    sequence.cc
  USES caravan_proto
)

caravan_library(coordinator
  SOURCES
    cluster_status.cc
    coordinator.cc
  USES caravan_scheduler
)
