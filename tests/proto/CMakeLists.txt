caravan_test(proto SOURCES credentials_test.cc messages_test.cc transport_test.cc USES caravan_proto)
