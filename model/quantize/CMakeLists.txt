caravan_library(quantizer
  SOURCES
    allocation.cc
    choice.cc
    destination.cc
    partial_output.cc
    gguf_output.cc
    imatrix.cc
    input_sums.cc
    mxfp8_output.cc
    output.cc
    row_reader.cc
    sensitivity.cc
    source.cc
    writer.cc
  USES caravan_model Threads::Threads
  PRIVATE_USES caravan_quantize nlohmann_json::nlohmann_json PkgConfig::xxhash
)
