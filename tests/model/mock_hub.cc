#include "tests/model/mock_hub.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/sha256.h"
#include "model/remote/transfer.h"

namespace caravan::test {
namespace {

using namespace model;

namespace fs = std::filesystem;

constexpr int kThreadsPerPort = 8;

int Listen(const std::string& host) {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {inet_addr(host.c_str())}};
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

std::string_view BytesOf(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.data()), static_cast<size_t>(file.size())};
}

}  // namespace

std::string Sha256Of(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(Sha256(std::as_bytes(std::span(bytes))), ""));
}

MockHub::MockHub(fs::path root, std::string host)
    : root_(std::move(root)), host_(std::move(host)), hub_(Listen(host_)), content_(Listen(host_)) {
  for (int i = 0; i < kThreadsPerPort; ++i) {
    for (const int listener : {hub_, content_}) threads_.emplace_back([this, listener] { Serve(listener); });
  }
}

MockHub::~MockHub() {
  for (const int listener : {hub_, content_}) shutdown(listener, SHUT_RDWR);
  threads_.clear();
  for (const int listener : {hub_, content_}) close(listener);
}

std::string MockHub::Url(int listener) const {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  getsockname(listener, reinterpret_cast<sockaddr*>(&address), &length);
  return fmt::format("http://{}:{}", host_, ntohs(address.sin_port));
}

void MockHub::Set(const Behaviour& behaviour) {
  const MutexLock lock(mutex_);
  behaviour_ = behaviour;
}

MockHub::Traffic MockHub::TakeTraffic() {
  const MutexLock lock(mutex_);
  return std::exchange(traffic_, {});
}

void MockHub::Serve(int listener) {
  sockaddr_in client{};
  socklen_t length = sizeof client;
  for (int peer = 0; (peer = accept4(listener, reinterpret_cast<sockaddr*>(&client), &length, SOCK_CLOEXEC)) >= 0;
       close(peer)) {
    std::string request;
    for (char byte = 0; !request.ends_with("\r\n\r\n") && read(peer, &byte, 1) == 1;) request += byte;
    MutexLock lock(mutex_);
    const Reply reply = Answer(request, listener == hub_);
    traffic_.file_bytes += std::ssize(reply.body);
    traffic_.client_bytes[inet_ntoa(client.sin_addr)] += std::ssize(reply.body);
    lock.unlock();
    send(peer, reply.text.data(), reply.text.size(), MSG_NOSIGNAL);
    send(peer, reply.body.data(), reply.body.size(), MSG_NOSIGNAL);
  }
}

MockHub::Reply MockHub::Answer(const std::string& request, bool is_hub) {
  if (request.starts_with("GET /traffic ")) {
    std::vector<std::string> clients;
    for (const auto& [client, bytes] : traffic_.client_bytes)
      clients.push_back(fmt::format("\"{}\": {}", client, bytes));
    const std::string json = fmt::format("{{{}}}", fmt::join(clients, ", "));
    return {Head(200, json.size()) + json};
  }
  ++traffic_.requests;
  if (behaviour_.refusals-- > 0) {
    return {behaviour_.wait_header.empty() ? Head(503) : Head(429, 0, behaviour_.wait_header + "\r\n")};
  }
  if (is_hub) return {HubReply(request)};
  traffic_.token_leaked |= request.find("Authorization:") != std::string::npos;
  if (Between(request, "?expired=", ' ') == "true") return {Head(403)};
  const std::string target = Between(request, "GET /files/", ' ');
  return FileReply(Unescape(target.substr(0, target.find('?'))), request);
}

std::string MockHub::HubReply(const std::string& request) {
  if (const std::string token = Between(request, "Authorization: Bearer ", '\r'); token != behaviour_.token) {
    return Head(401, 0, token.empty() ? "" : "X-Error-Message: Invalid credentials in Authorization header\r\n");
  }
  const std::string revision = Between(request, "GET /api/models/owner/tiny/revision/", '?');
  if (revision == "main" || revision == "refs%2Fpr%2F1" || revision == behaviour_.commit) {
    const std::string listing = Listing();
    return Head(200, listing.size()) + listing;
  }
  const std::string name = Between(request, "GET /owner/tiny/resolve/" + behaviour_.commit + "/", ' ');
  if (name.empty()) return Head(404);
  return Head(302, 0, fmt::format("Location: {}{}?expired={}\r\n", plain_url(), name, behaviour_.expired_links-- > 0));
}

std::string MockHub::Listing() const {
  std::vector<std::string> files;
  if (!behaviour_.extra_listing.empty()) files.push_back(behaviour_.extra_listing);
  for (const auto& entry : fs::recursive_directory_iterator(root_)) {
    if (!entry.is_regular_file()) continue;
    const std::string details = fmt::format(R"(, "size": {}, "lfs": {{"sha256": "{}"}})", entry.file_size(),
                                            Sha256Of(BytesOf(*MappedFile::Open(entry))));
    files.push_back(fmt::format(R"({{"rfilename": "{}"{}}})", entry.path().lexically_relative(root_).string(),
                                behaviour_.details ? details : ""));
  }
  return fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", behaviour_.commit, fmt::join(files, ", "));
}

MockHub::Reply MockHub::FileReply(const std::string& name, const std::string& request) const {
  StatusOr<MappedFile> file = MappedFile::Open(root_ / name);
  if (!file.ok()) return {Head(404)};
  std::string_view body = BytesOf(*file);
  const char* const end = body.data() + body.size();
  std::string headers = fmt::format("ETag: \"{}\"\r\n", fs::last_write_time(root_ / name).time_since_epoch().count());
  const std::string range = behaviour_.ranges ? Between(request, "Range: bytes=", '\r') : "";
  if (!range.empty()) {
    const size_t first = std::stoul(range), last = std::stoul(range.substr(range.find('-') + 1));
    headers += fmt::format("Content-Range: bytes {}-{}/{}\r\n", first, last, body.size());
    body = body.substr(first, last + 1 - first);
  }
  const std::string head = Head(range.empty() ? 200 : 206, body.size(), headers);
  body = body.substr(0, behaviour_.drop_after);
  if (behaviour_.corrupt && body.data() + body.size() == end) {
    std::string text = head + std::string(body);
    text.back() ^= 1;
    return {text};
  }
  return {head, *std::move(file), body};
}

}  // namespace caravan::test
