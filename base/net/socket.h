// Stream sockets that never block, and that child processes do not inherit.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/net/address.h"
#include "base/status.h"

namespace caravan {

// Owns a file descriptor of any kind.
class Descriptor {
 public:
  // Wraps the result of a system call. A negative `result` becomes an error that names `action`.
  static StatusOr<Descriptor> Adopt(int result, std::string_view action);

  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  // Returns an empty Descriptor if the process has run out of descriptors.
  Descriptor Duplicate() const;

  // Gives up ownership, so the caller must close the descriptor.
  int Release() { return std::exchange(number_, -1); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Listens on a numeric host, and sets `address.port` to the port that was bound. Fails with kUnavailable if the port is
// taken.
StatusOr<Descriptor> ListenOnNetwork(Address& address);

// These return the two ends of a socket, or an empty Address for a Unix socket. IPv4-mapped addresses come back as
// IPv4.
Address OwnAddress(const Descriptor& socket);
Address PeerAddress(const Descriptor& socket);

// Listens on a Unix socket. `name` is in the abstract namespace, so no file is left behind.
StatusOr<Descriptor> ListenLocally(std::string_view name);

// These start a non-blocking connect. The socket becomes writable when that ends, within some seconds. If the connect
// failed, the first write fails.
StatusOr<Descriptor> DialNetwork(const Address& address);
StatusOr<Descriptor> DialLocally(std::string_view name);

// Returns an empty Descriptor if no connection is pending.
Descriptor Accept(const Descriptor& listener);

// Sends a few bytes, for which the socket's buffer must have room. Over a Unix socket it also passes a copy of
// `attached`, unless that is empty.
Status SendWithDescriptor(const Descriptor& socket, std::span<const std::byte> bytes, const Descriptor& attached);

// Returns the number of bytes received, which may be 0, or nullopt once the peer is gone. Sets `attached` if a
// descriptor came with the bytes.
std::optional<size_t> ReceiveWithDescriptor(const Descriptor& socket, std::span<std::byte> bytes, Descriptor& attached);

// Interprets the result of a non-blocking send or recv of at least one byte: the number of bytes moved, 0 if the call
// would block, or nullopt once the peer is gone.
std::optional<size_t> BytesMoved(ssize_t result);

}  // namespace caravan
