caravan_library(group SOURCES exchange.cc memory_pipe.cc mesh.cc socket.cc socket_pipe.cc USES caravan_base)
