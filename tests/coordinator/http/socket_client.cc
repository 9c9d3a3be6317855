#include "tests/coordinator/http/socket_client.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/status.h"

namespace caravan::test {

std::string Post(std::string_view path, std::string_view body, std::string_view headers) {
  return fmt::format("POST {} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", path, headers, body.size(), body);
}

std::string Get(std::string_view path, std::string_view headers) {
  return fmt::format("GET {} HTTP/1.1\r\n{}\r\n", path, headers);
}

SocketClient::SocketClient(int port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  const timeval timeout = {.tv_sec = 60};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  const sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(static_cast<uint16_t>(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  CARAVAN_CHECK(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
}

void SocketClient::Send(std::string_view bytes) const {
  EXPECT_EQ(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

void SocketClient::Close() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
}

Reply SocketClient::ReadHead() {
  std::string head = TakeThrough("\r\n\r\n");
  return {.status = head.empty() ? 0 : std::stoi(head.substr(head.find(' '))), .head = head};
}

std::optional<std::string> SocketClient::ReadChunk() {
  const std::string line = TakeThrough("\r\n");
  if (line.empty()) return std::nullopt;
  const std::string chunk = Take(std::stoul(line, nullptr, 16));
  EXPECT_EQ(Take(2), "\r\n");
  return chunk.empty() ? std::nullopt : std::optional(chunk);
}

Reply SocketClient::Read() {
  Reply reply = ReadHead();
  constexpr std::string_view kLength = "Content-Length: ";
  if (const size_t at = reply.head.find(kLength); at != std::string::npos) {
    reply.body = Take(std::stoul(reply.head.substr(at + kLength.size())));
  } else if (reply.head.find("Transfer-Encoding: chunked") != std::string::npos) {
    while (const std::optional<std::string> chunk = ReadChunk()) reply.body += *chunk;
  } else {
    reply.body = ReadToEnd();
  }
  return reply;
}

std::string SocketClient::ReadToEnd() { return Take(std::string::npos); }

bool SocketClient::Receive() {
  std::array<char, 65536> bytes{};
  const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
  if (count < 0 && errno == EAGAIN) ADD_FAILURE() << "the server is silent";
  if (count > 0) received_.append(bytes.data(), count);
  return count > 0;
}

std::string SocketClient::TakeThrough(std::string_view end) {
  while (received_.find(end) == std::string::npos) {
    if (!Receive()) return "";
  }
  return Take(received_.find(end) + end.size());
}

std::string SocketClient::Take(size_t size) {
  while (received_.size() < size && Receive()) {
  }
  std::string taken = received_.substr(0, size);
  received_.erase(0, size);
  return taken;
}

}  // namespace caravan::test
