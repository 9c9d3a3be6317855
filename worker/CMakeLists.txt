caravan_library(worker
  SOURCES
    stage_runner.cc
    worker.cc
  USES caravan_proto
)
