caravan_library(group SOURCES exchange.cc memory_pipe.cc mesh.cc socket.cc socket_pipe.cc USES caravan_base)
caravan_library(group_port SOURCES group_port.cc link_probe.cc USES caravan_group caravan_proto)
