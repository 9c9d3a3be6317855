find_package(CURL 7.87 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB_RECURSE architectures_and_layers CONFIGURE_DEPENDS architectures/*.cc layers/*.cc)

caravan_library(model
  SOURCES
    ${architectures_and_layers}
    checkpoint.cc
    files/folder.cc
    files/gguf.cc
    files/header.cc
    files/header_writer.cc
    files/layout.cc
    files/safetensors.cc
    files/stored_checkpoint.cc
    memory/dense_type.cc
    memory/expert_slots.cc
    memory/mapped_weights.cc
    memory/nccl_footprint.cc
    memory/range_set.cc
    memory/scratch.cc
    metadata.cc
    remote/address.cc
    remote/disk_reservation.cc
    remote/download.cc
    remote/partial_file.cc
    remote/remote_checkpoint.cc
    remote/remote_folder.cc
    remote/share_transfer.cc
    remote/staged.cc
    remote/transfer.cc
    remote/write_times.cc
    share.cc
    slice.cc
    source.cc
    activation_stats.cc
    weights.cc
  USES caravan_formats
  PRIVATE_USES absl::flat_hash_map absl::strings CURL::libcurl nlohmann_json::nlohmann_json PkgConfig::xxhash
)

add_subdirectory(quantize)
