find_package(nlohmann_json REQUIRED)

caravan_library(model
  SOURCES
    mapped_weights.cc
    metadata.cc
    scratch.cc
    weights.cc
  USES caravan_formats
  PRIVATE_USES nlohmann_json::nlohmann_json
)
