caravan_library(layers
  SOURCES
    attention.cc
    decoder_layer.cc
    delta_attention.cc
    feed_forward.cc
    loader.cc
  USES caravan_store
)
