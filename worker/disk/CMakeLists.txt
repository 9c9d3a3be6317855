pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

caravan_library(disk
  SOURCES
    cache_engine.cc
    compatible_folders.cc
    disk_store.cc
    entry_file.cc
    entry_layout.cc
  USES caravan_base
  PRIVATE_USES absl::strings caravan_cpu PkgConfig::xxhash
)
