find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

caravan_library(base
  SOURCES
    files/file.cc
    files/mapped_file.cc
    files/text_file.cc
    files/uncached_file.cc
    log.cc
    net/address.cc
    net/socket.cc
    parallel_job.cc
    parse.cc
    progress.cc
    sha256.cc
    size.cc
    status.cc
    system/environment.cc
    system/interrupt.cc
    system/machine.cc
    system/numa.cc
    system/paging.cc
    system/process.cc
    system/topology.cc
  USES absl::status absl::statusor fmt::fmt Threads::Threads
  PRIVATE_USES absl::strings absl::time OpenSSL::Crypto PkgConfig::hwloc spdlog::spdlog
)
