caravan_library(layers
  SOURCES
    balanced_expert.cc
    decoder_layer.cc
    delta_attention.cc
    feed_forward.cc
    group.cc
    grouped_query_attention.cc
    latent_attention.cc
    loader.cc
    vocabulary.cc
  USES caravan_store
  PRIVATE_USES caravan_calibration
)
