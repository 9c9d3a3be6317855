find_package(OpenSSL REQUIRED)

caravan_test(model
  SOURCES gguf_test.cc mock_hub.cc reference_test.cc safetensors_test.cc source_test.cc weights_test.cc
  USES caravan_model caravan_tiny_model OpenSSL::Crypto
)

add_subdirectory(quantize)
