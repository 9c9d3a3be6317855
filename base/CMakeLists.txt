find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

caravan_library(base
  SOURCES
    address.cc
    effort.cc
    environment.cc
    file.cc
    interrupt.cc
    log.cc
    machine.cc
    mapped_file.cc
    numa.cc
    paging.cc
    parse.cc
    process.cc
    progress.cc
    size.cc
    socket.cc
    status.cc
    text_file.cc
    topology.cc
    uncached_file.cc
  USES absl::status absl::statusor fmt::fmt Threads::Threads
  PRIVATE_USES absl::strings absl::time PkgConfig::hwloc spdlog::spdlog
)
