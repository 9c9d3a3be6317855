find_package(absl REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/proto/cluster.pb.cc ${generated}/proto/cluster.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated} proto/cluster.proto
  DEPENDS cluster.proto
)

caravan_library(proto
  SOURCES
    mask_table.cc
    messages.cc
    order_codec.cc
    security/acceptor.cc
    security/credentials.cc
    security/ticket.cc
    security/tls_identity.cc
    step_codec.cc
    transport/channel.cc
    transport/listen_options.cc
    transport/packet_assembler.cc
    transport/pieces.cc
    transport/transport.cc
    ${generated}/proto/cluster.pb.cc
  USES caravan_base
  PRIVATE_USES absl::strings absl::synchronization OpenSSL::Crypto PkgConfig::GRPC protobuf::libprotobuf
)
target_include_directories(caravan_proto SYSTEM PRIVATE ${generated})
set_source_files_properties(messages.cc PROPERTIES COMPILE_DEFINITIONS CARAVAN_VERSION="${PROJECT_VERSION}")
