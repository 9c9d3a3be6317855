find_package(absl REQUIRED)
find_package(OpenSSL REQUIRED)

caravan_library(proto
  SOURCES
    credentials.cc
  USES caravan_base
  PRIVATE_USES absl::strings OpenSSL::Crypto
)
