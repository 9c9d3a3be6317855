// Pipes under mutual TLS, between members on different machines.
#pragma once

#include <memory>

#include "base/net/socket.h"
#include "base/status.h"
#include "proto/security/credentials.h"
#include "worker/group/pipe.h"

struct ssl_ctx_st;

namespace caravan::worker {

// Thread-safe.
class TlsPipes {
 public:
  static StatusOr<TlsPipes> For(const proto::TlsIdentity& identity);

  // The first calls of Send or Receive perform the handshake, and report the pipe closed if the peer is not of this
  // cluster. After a Send that moved nothing, the next Send must pass the same bytes.
  std::unique_ptr<Pipe> Open(Descriptor socket, bool dialled) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace caravan::worker
