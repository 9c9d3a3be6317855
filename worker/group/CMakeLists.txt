find_package(OpenSSL REQUIRED)

caravan_library(group SOURCES exchange.cc memory_pipe.cc mesh.cc socket_pipe.cc USES caravan_base)
caravan_library(group_port
  SOURCES group_port.cc link_probe.cc tls_pipe.cc
  USES caravan_group caravan_proto
  PRIVATE_USES OpenSSL::SSL
)
