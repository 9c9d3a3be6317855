caravan_library(store
  SOURCES
    copied_weights.cc
    expert_store.cc
    host_weights.cc
    read_queue.cc
    read_weights.cc
    slot_table.cc
  USES caravan_cpu caravan_model
  PRIVATE_USES caravan_quantize
)
