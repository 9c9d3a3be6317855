// A raw TCP client, which does not speak Caravan's protocol.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <string>
#include <string_view>

#include "base/net/socket.h"

namespace caravan::test {

// Linux takes this for loopback, and Caravan does not. So a link to it has TLS, and stays on this machine.
inline constexpr const char* kAsIfRemote = "0.0.0.0";

inline bool Awaits(const Descriptor& socket, short events) {
  pollfd watched{socket.get(), events};
  return poll(&watched, 1, 120'000) == 1;
}

// Sends `bytes`, and returns all that the peer says before it hangs up.
inline std::string Converse(const Descriptor& socket, std::string_view bytes) {
  if (!bytes.empty() && Awaits(socket, POLLOUT)) send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  std::string said;
  std::array<char, 4096> buffer{};
  while (Awaits(socket, POLLIN)) {
    const std::optional<size_t> count = BytesMoved(recv(socket.get(), buffer.data(), buffer.size(), 0));
    if (!count) return said;
    said.append(buffer.data(), *count);
  }
  return "(it never hung up)";
}

}  // namespace caravan::test
