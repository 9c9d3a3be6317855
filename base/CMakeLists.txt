find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)

caravan_library(base
  SOURCES
    log.cc
    size.cc
    status.cc
  USES absl::status absl::statusor fmt::fmt Threads::Threads
  PRIVATE_USES spdlog::spdlog
)
