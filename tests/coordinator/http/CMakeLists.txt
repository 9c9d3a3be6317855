caravan_test(http
  SOURCES
    completions_test.cc
    fake_cluster.cc
    socket_client.cc
    serving_test.cc
  USES caravan_http
)
