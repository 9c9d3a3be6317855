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

// Owns a descriptor of any kind.
class Descriptor {
 public:
  // Takes the result of a system call, which failed at `action` if it is negative.
  static StatusOr<Descriptor> Adopt(int result, std::string_view action);

  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  // Empty if the process has no descriptor left.
  Descriptor Duplicate() const;

  // Leaves it to the caller to close.
  int Release() { return std::exchange(number_, -1); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Sets `address.port` to the port that was bound. The host is numeric. kUnavailable if the port is taken.
StatusOr<Descriptor> ListenOnNetwork(Address& address);

// The two ends of a socket, with IPv4 addresses as such. Empty for a local socket.
Address OwnAddress(const Descriptor& socket);
Address PeerAddress(const Descriptor& socket);

// `name` is in the abstract namespace, so no file is left behind.
StatusOr<Descriptor> ListenLocally(std::string_view name);

// The attempt goes on until the socket is writable, for some seconds at most. If it failed, so does the first write.
StatusOr<Descriptor> DialNetwork(const Address& address);
StatusOr<Descriptor> DialLocally(std::string_view name);

// Empty if nobody is calling.
Descriptor Accept(const Descriptor& listener);

// Sends a few bytes on a socket that has room for them, and over a local one a copy of `enclosed`, unless that is
// empty.
Status SendWith(const Descriptor& socket, std::span<const std::byte> bytes, const Descriptor& enclosed);

// The count of bytes that had arrived, or nothing once the peer is gone. Sets `enclosed` if a descriptor came with
// them.
std::optional<size_t> ReceiveWith(const Descriptor& socket, std::span<std::byte> bytes, Descriptor& enclosed);

// The same for the result of any call that sends or receives at least a byte on a socket.
std::optional<size_t> BytesMoved(ssize_t result);

}  // namespace caravan
