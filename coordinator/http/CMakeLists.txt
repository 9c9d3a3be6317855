find_package(absl REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED)

caravan_library(http
  SOURCES
    access.cc
    api_server.cc
    generation.cc
    http_server.cc
    openai_reply.cc
    openai_request.cc
    request_fields.cc
  USES caravan_coordinator caravan_text
  PRIVATE_USES absl::strings Boost::headers OpenSSL::Crypto
)
