#include "tests/model/mock_hub.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <openssl/sha.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "model/remote/transfer.h"
#include "tests/support/files.h"

namespace caravan::test {
namespace {

int Listen() {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  CARAVAN_CHECK(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  CARAVAN_CHECK(listen(listener, SOMAXCONN) == 0);
  return listener;
}

// Empty if `start` does not occur.
std::string Between(const std::string& text, std::string_view start, char end) {
  const size_t at = text.find(start);
  if (at == std::string::npos) return "";
  return text.substr(at + start.size(), text.find(end, at + start.size()) - at - start.size());
}

std::string Head(int code, size_t length = 0, std::string_view headers = "") {
  return fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n", code, length, headers);
}

}  // namespace

std::string Sha256Of(const std::string& bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

MockHub::MockHub(std::filesystem::path root) : root_(std::move(root)), hub_(Listen()), content_(Listen()) {
  for (const int listener : {hub_, content_}) threads_.emplace_back([this, listener] { Serve(listener); });
}

MockHub::~MockHub() {
  for (const int listener : {hub_, content_}) shutdown(listener, SHUT_RDWR);
  threads_.clear();
  for (const int listener : {hub_, content_}) close(listener);
}

std::string MockHub::Url(int listener) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  getsockname(listener, reinterpret_cast<sockaddr*>(&address), &length);
  return fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
}

void MockHub::Set(const Behaviour& behaviour) {
  const std::scoped_lock lock(mutex_);
  behaviour_ = behaviour;
}

MockHub::Traffic MockHub::TakeTraffic() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(traffic_, {});
}

void MockHub::Serve(int listener) {
  for (int peer = 0; (peer = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)) >= 0; close(peer)) {
    std::string request;
    for (char byte = 0; !request.ends_with("\r\n\r\n") && read(peer, &byte, 1) == 1;) request += byte;
    const std::string reply = Answer(request, listener == hub_);
    send(peer, reply.data(), reply.size(), MSG_NOSIGNAL);
  }
}

std::string MockHub::Answer(const std::string& request, bool is_hub) {
  const std::scoped_lock lock(mutex_);
  ++traffic_.requests;
  if (behaviour_.refusals-- > 0) return Head(503);
  const std::string token = Between(request, "Authorization: Bearer ", '\r');
  if (!is_hub) {
    traffic_.token_leaked |= !token.empty();
    const std::string target = Between(request, "GET /files/", ' ');
    return FileReply(Unescape(target.substr(0, target.find('?'))), request);
  }
  if (token != behaviour_.token) return Head(401);
  const std::string revision = Between(request, "GET /api/models/owner/tiny/revision/", '?');
  if (revision == "main" || revision == "refs%2Fpr%2F1" || revision == behaviour_.commit) {
    const std::string listing = Listing();
    return Head(200, listing.size()) + listing;
  }
  const std::string name = Between(request, "GET /owner/tiny/resolve/" + behaviour_.commit + "/", ' ');
  return name.empty() ? Head(404) : Head(302, 0, fmt::format("Location: {}{}\r\n", plain_url(), name));
}

std::string MockHub::Listing() const {
  std::vector<std::string> files;
  if (!behaviour_.extra_listing.empty()) files.push_back(behaviour_.extra_listing);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root_)) {
    if (!entry.is_regular_file()) continue;
    const std::string details =
        fmt::format(R"(, "size": {}, "lfs": {{"sha256": "{}"}})", entry.file_size(), Sha256Of(ReadFile(entry)));
    files.push_back(fmt::format(R"({{"rfilename": "{}"{}}})", entry.path().lexically_relative(root_).string(),
                                behaviour_.details ? details : ""));
  }
  return fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", behaviour_.commit, fmt::join(files, ", "));
}

std::string MockHub::FileReply(const std::string& name, const std::string& request) {
  if (!std::filesystem::is_regular_file(root_ / name)) return Head(404);
  std::string body = ReadFile(root_ / name);
  std::string headers = fmt::format("ETag: \"{}\"\r\n", std::hash<std::string>()(body));
  if (behaviour_.corrupt) body.back() ^= 1;
  const std::string range = behaviour_.ranges ? Between(request, "Range: bytes=", '\r') : "";
  if (!range.empty()) {
    const size_t first = std::stoul(range), last = std::stoul(range.substr(range.find('-') + 1));
    headers += fmt::format("Content-Range: bytes {}-{}/{}\r\n", first, last, body.size());
    body = body.substr(first, last + 1 - first);
  }
  const std::string head = Head(range.empty() ? 200 : 206, body.size(), headers);
  body.resize(std::min<size_t>(body.size(), behaviour_.drop_after));
  traffic_.file_bytes += std::ssize(body);
  return head + body;
}

}  // namespace caravan::test
