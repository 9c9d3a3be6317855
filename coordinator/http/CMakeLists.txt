find_package(absl REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED)

caravan_library(http
  SOURCES
    access.cc
    anthropic_api.cc
    anthropic_reply.cc
    anthropic_request.cc
    api.cc
    api_server.cc
    block_format.cc
    chat_body.cc
    connection.cc
    generation.cc
    generation_fields.cc
    http_server.cc
    http_syntax.cc
    openai_api.cc
    openai_reply.cc
    openai_request.cc
    plan_changes.cc
    posted_exchange.cc
    reply_json.cc
    request_fields.cc
    responses_reply.cc
    responses_request.cc
  USES caravan_coordinator caravan_monitor caravan_text
  PRIVATE_USES absl::strings Boost::headers OpenSSL::SSL
)
