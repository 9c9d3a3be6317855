caravan_test(http
  SOURCES
    chat_apis_test.cc
    completions_test.cc
    fake_cluster.cc
    messages_test.cc
    real_formats_test.cc
    responses_test.cc
    serving_test.cc
    socket_client.cc
  USES caravan_http caravan_text_support
)
