find_package(absl REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED)

caravan_library(http
  SOURCES
    access.cc
    anthropic/anthropic_api.cc
    anthropic/anthropic_reply.cc
    anthropic/anthropic_request.cc
    api.cc
    api_server.cc
    block_format.cc
    conversation_fields.cc
    generation.cc
    generation_fields.cc
    openai/openai_api.cc
    openai/openai_reply.cc
    openai/openai_request.cc
    openai/responses_reply.cc
    openai/responses_request.cc
    plan_changes.cc
    reply_json.cc
    request_fields.cc
    server/connection.cc
    server/http_server.cc
    server/http_syntax.cc
    server/posted_exchange.cc
  USES caravan_coordinator caravan_monitor caravan_text
  PRIVATE_USES absl::strings Boost::headers OpenSSL::SSL
)
