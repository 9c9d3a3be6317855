#include "model/remote/transfer.h"

#include <curl/curl.h>

#include <charconv>
#include <chrono>
#include <memory>
#include <thread>

namespace caravan {
namespace {

using namespace std::chrono_literals;

// How long to keep trying while nothing arrives. A wrong address should fail soon, and a long download should not.
constexpr auto kPatienceAtStart = 3s;
constexpr auto kPatienceMidway = 120s;
constexpr auto kPause = 1s;
constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 60;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512 << 10;

// One for each thread, since a handle keeps its connections open between requests.
CURL* ThreadHandle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  thread_local const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CARAVAN_CHECK(started == CURLE_OK && handle != nullptr);
  return handle.get();
}

int64_t NumberAfter(std::string_view text, char mark) {
  int64_t number = -1;
  std::from_chars(text.data() + (text.find(mark) + 1), text.data() + text.size(), number);
  return number;
}

Status Refusal(long code) {
  const StatusCode kind = code == 404                                 ? StatusCode::kNotFound
                          : code == 401 || code == 403                ? StatusCode::kPermissionDenied
                          : code == 408 || code == 429 || code >= 500 ? StatusCode::kUnavailable
                                                                      : StatusCode::kFailedPrecondition;
  return Error(kind, "the server answered with status {}", code);
}

// One request. Advances `offset` as it delivers.
class Attempt {
 public:
  Attempt(int64_t& offset, std::optional<int64_t> end, const BodySink& sink)
      : offset_(offset), end_(end), sink_(sink) {}

  Status Run(const Resource& resource) {
    const std::string range = fmt::format("{}-{}", offset_, end_ ? std::to_string(*end_ - 1) : "");
    char reason[CURL_ERROR_SIZE] = {};
    Configure(resource);
    if (offset_ > 0 || end_) curl_easy_setopt(curl_, CURLOPT_RANGE, range.c_str());
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, reason);
    const CURLcode result = curl_easy_perform(curl_);
    const long code = ResponseCode();
    curl_easy_reset(curl_);

    RETURN_IF_ERROR(stopped_);
    if (offset_ == end_) return OkStatus();
    if (code >= 400 || (result == CURLE_OK && code >= 300)) return Refusal(code);
    if (result == CURLE_OK && !end_) return OkStatus();
    return Error(StatusCode::kUnavailable, "{}",
                 result == CURLE_OK ? "the server sent too few bytes"
                 : *reason != 0     ? reason
                                    : curl_easy_strerror(result));
  }

 private:
  void Configure(const Resource& resource) {
    curl_easy_setopt(curl_, CURLOPT_URL, resource.url.c_str());
    curl_easy_setopt(curl_, CURLOPT_PROTOCOLS_STR, resource.url.starts_with("http://") ? "http,https" : "https");
    curl_easy_setopt(curl_, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl_, CURLOPT_MAXREDIRS, kMaxRedirects);
    if (!resource.token.empty()) {
      curl_easy_setopt(curl_, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      curl_easy_setopt(curl_, CURLOPT_XOAUTH2_BEARER, resource.token.c_str());
    }
    curl_easy_setopt(curl_, CURLOPT_USERAGENT, "caravan");
    curl_easy_setopt(curl_, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    curl_easy_setopt(curl_, CURLOPT_BUFFERSIZE, kBufferBytes);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, OnData);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_XFERINFOFUNCTION, OnTick);
    curl_easy_setopt(curl_, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 0L);
  }

  long ResponseCode() const {
    long code = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  std::string HeaderValue(const char* name) const {
    curl_header* header = nullptr;
    return curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
  }

  // A server may ignore the range and send the whole file.
  Status StartBody() {
    const long code = ResponseCode();
    if (code != 200 && code != 206) return Refusal(code);
    const std::string range = HeaderValue("Content-Range");  // "bytes FIRST-LAST/SIZE"
    position_ = code == 206 ? NumberAfter(range, ' ') : 0;
    version_.size = code == 206 ? NumberAfter(range, '/') : NumberAfter(HeaderValue("Content-Length"), ' ');
    version_.tag = HeaderValue("ETag");
    if (version_.tag.empty()) version_.tag = HeaderValue("Last-Modified");
    if (position_ < 0 || position_ > offset_) return Invalid("the server sent another range than was asked for");
    return OkStatus();
  }

  Status Deliver(std::string_view data) {
    if (position_ < 0) RETURN_IF_ERROR(StartBody());
    const int64_t unwanted = std::min(offset_ - position_, std::ssize(data));
    position_ += std::ssize(data);
    const std::string_view piece = data.substr(unwanted, end_ ? *end_ - offset_ : data.size());
    RETURN_IF_ERROR(sink_(version_, piece));
    offset_ += std::ssize(piece);
    return OkStatus();
  }

  static size_t OnData(char* data, size_t, size_t bytes, void* self) {
    auto& attempt = *static_cast<Attempt*>(self);
    attempt.stopped_ = attempt.Deliver({data, bytes});
    const bool surplus = attempt.end_ && attempt.position_ > *attempt.end_;
    return attempt.stopped_.ok() && !surplus ? bytes : CURL_WRITEFUNC_ERROR;
  }

  static int OnTick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& attempt = *static_cast<Attempt*>(self);
    attempt.stopped_.Update(attempt.sink_(attempt.version_, {}));
    return attempt.stopped_.ok() ? 0 : 1;
  }

  CURL* curl_ = ThreadHandle();
  int64_t& offset_;
  std::optional<int64_t> end_;
  const BodySink& sink_;
  int64_t position_ = -1;  // in the file, of the next byte that the server will send
  Version version_;
  Status stopped_;
};

using CurlString = std::unique_ptr<char, decltype(&curl_free)>;

}  // namespace

Status Transfer(const Resource& resource, int64_t offset, std::optional<int64_t> bytes, const BodySink& sink) {
  if (bytes == 0) return OkStatus();
  if (resource.offline) return Error(StatusCode::kUnavailable, "not in the cache, and HF_HUB_OFFLINE is set");
  const std::optional<int64_t> end = bytes ? std::optional(offset + *bytes) : std::nullopt;
  std::chrono::steady_clock::time_point deadline =
      std::chrono::steady_clock::now() + (resource.midway ? kPatienceMidway : kPatienceAtStart);
  for (bool first = true;; first = false) {
    const int64_t before = offset;
    Status status = Attempt(offset, end, sink).Run(resource);
    if (!absl::IsUnavailable(status)) return status;
    if (offset > before) {
      deadline = std::chrono::steady_clock::now() + kPatienceMidway;
    } else if (first || std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(kPause);
    } else {
      return Error(status.code(), "{}; check the network and try again, which resumes a download", Message(status));
    }
  }
}

std::string EscapeSegment(std::string_view text) {
  return CurlString(curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free).get();
}

std::string Unescape(std::string_view text) {
  return CurlString(curl_easy_unescape(nullptr, std::string(text).c_str(), 0, nullptr), curl_free).get();
}

}  // namespace caravan
