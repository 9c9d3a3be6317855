caravan_library(layers
  SOURCES
    attention.cc
    decoder_layer.cc
    delta_attention.cc
    feed_forward.cc
    group.cc
    loader.cc
    pooled_expert.cc
    vocabulary.cc
  USES caravan_store
  PRIVATE_USES caravan_calibration
)
