add_library(caravan_mock_hub STATIC mock_hub.cc)
target_link_libraries(caravan_mock_hub PUBLIC caravan_model)
add_executable(mock_hub mock_hub_main.cc)
target_link_libraries(mock_hub PRIVATE caravan_mock_hub)

caravan_test(model
  SOURCES gguf_test.cc own_share_test.cc reference_test.cc safetensors_test.cc source_test.cc weights_test.cc
  USES caravan_mock_hub caravan_model caravan_store caravan_tiny_model
)

add_subdirectory(quantize)
