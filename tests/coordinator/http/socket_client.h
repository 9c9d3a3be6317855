// An HTTP client on a bare loopback socket, so that tests control each byte and each pause.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace caravan::test {

struct Reply {
  int status = 0;  // 0 if the connection ended first
  std::string head;
  std::string body;
};

// `headers` are whole lines.
std::string Post(std::string_view path, std::string_view body, std::string_view headers = "Host: localhost\r\n");
std::string Get(std::string_view path, std::string_view headers = "Host: localhost\r\n");

// A read that waits for a minute fails the test.
class SocketClient {
 public:
  explicit SocketClient(int port);
  SocketClient(const SocketClient&) = delete;
  SocketClient& operator=(const SocketClient&) = delete;
  ~SocketClient() { Close(); }

  void Send(std::string_view bytes) const;
  void Close();

  Reply ReadHead();
  std::optional<std::string> ReadChunk();  // none after the last
  Reply Read();                            // a whole response, however it is framed
  std::string ReadToEnd();

 private:
  bool Receive();
  std::string TakeThrough(std::string_view end);
  std::string Take(size_t size);

  int socket_;
  std::string received_;
};

}  // namespace caravan::test
