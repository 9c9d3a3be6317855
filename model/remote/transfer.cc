#include "model/remote/transfer.h"

#include <curl/curl.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <memory>
#include <thread>

#include "base/log.h"
#include "model/files/header.h"

namespace caravan::model {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long to retry while nothing arrives. A wrong address should fail soon, but a download that has begun should
// survive an outage.
constexpr auto kRetryTimeoutAtStart = 3s;
constexpr auto kRetryTimeoutAfterResponse = 120s;
constexpr auto kMinBackoff = 1s;
constexpr auto kMaxBackoff = 16s;
constexpr auto kTick = 100ms;

// The hub's rate limit has windows of five minutes. This timeout outlasts two windows that other clients use up.
constexpr auto kRateLimitTimeout = 11min;

constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 60;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512 << 10;

// Each thread has its own handle, which keeps its connections open between requests.
CURL* ThreadHandle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  thread_local const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CARAVAN_CHECK(started == CURLE_OK && handle != nullptr);
  return handle.get();
}

// Returns the number that follows `mark` in `text`, or -1.
int64_t NumberAfter(std::string_view text, std::string_view mark) {
  int64_t number = -1;
  if (const size_t at = text.find(mark); at != std::string_view::npos) {
    std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), number);
  }
  return number;
}

// Returns a URL's scheme, host and port, with the slash after them.
std::string_view SiteOf(std::string_view url) { return url.substr(0, url.find('/', url.find("://") + 3) + 1); }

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
    const bool link_expired = code == 403 && SiteOf(LastUrl()) != SiteOf(resource.url);
    const Status http_error = HttpError(code);
    wait_ = AskedWait(code);
    curl_easy_reset(curl_);

    RETURN_IF_ERROR(stopped_);
    if (offset_ == end_) return OkStatus();
    if (link_expired)
      return Error(StatusCode::kUnavailable, "the host that the server redirects to refuses the request");
    if (code >= 400 || (result == CURLE_OK && code >= 300)) return http_error;
    if (result == CURLE_OK && !end_) return OkStatus();
    return Error(StatusCode::kUnavailable, "{}",
                 result == CURLE_OK ? "the server sent too few bytes"
                 : *reason != 0     ? reason
                                    : curl_easy_strerror(result));
  }

  // Returns whether the failure came from the sink.
  bool stopped() const { return !stopped_.ok(); }

  // Returns how long the server asked to wait, or 0 if it sent a 429 without a time, or nullopt if it did neither.
  std::optional<std::chrono::seconds> wait() const { return wait_; }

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

  std::string_view LastUrl() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_, CURLINFO_EFFECTIVE_URL, &url);
    return url == nullptr ? "" : url;
  }

  // Returns the error for an HTTP status. The hub's X-Error-Message says whether a model is gated, a token has expired
  // or an account is over its limit.
  Status HttpError(long code) const {
    const StatusCode kind = code == 404                                 ? StatusCode::kNotFound
                            : code == 401 || code == 403                ? StatusCode::kPermissionDenied
                            : code == 408 || code == 429 || code >= 500 ? StatusCode::kUnavailable
                                                                        : StatusCode::kFailedPrecondition;
    const std::string cause = HeaderValue("X-Error-Message");
    return Error(kind, "the server answered with status {}{}", code,
                 cause.empty() ? "" : " (" + Printable(cause) + ")");
  }

  // Every response of the hub has a header like `RateLimit: "resolvers";r=0;t=55`, meaning that r requests remain until
  // the limit resets in t seconds. While r is above 0, a 429 has another cause.
  std::optional<std::chrono::seconds> AskedWait(long code) const {
    constexpr int64_t kMaxSeconds = 1'000'000;
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_, CURLINFO_RETRY_AFTER, &seconds);
    if (code != 429 && seconds <= 0) return std::nullopt;
    const std::string limit = HeaderValue("RateLimit");
    if (seconds <= 0 && NumberAfter(limit, "r=") == 0) seconds = NumberAfter(limit, "t=");
    return std::chrono::seconds(std::clamp<int64_t>(seconds, 0, kMaxSeconds));
  }

  std::string HeaderValue(const char* name) const {
    curl_header* header = nullptr;
    return curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
  }

  // A server may ignore the range and send the whole file.
  Status StartBody() {
    const long code = ResponseCode();
    if (code != 200 && code != 206) return HttpError(code);
    const std::string range = HeaderValue("Content-Range");  // "bytes FIRST-LAST/SIZE"
    position_ = code == 206 ? NumberAfter(range, " ") : 0;
    response_.ranged = code == 206;
    Version& version = response_.version;
    version.size = code == 206 ? NumberAfter(range, "/") : NumberAfter(HeaderValue("Content-Length"), "");
    version.tag = HeaderValue("ETag");
    if (version.tag.empty()) version.tag = HeaderValue("Last-Modified");
    if (position_ < 0 || position_ > offset_) return Invalid("the server sent another range than was asked for");
    return OkStatus();
  }

  Status Deliver(std::string_view data) {
    if (position_ < 0) RETURN_IF_ERROR(StartBody());
    const int64_t unwanted = std::min(offset_ - position_, std::ssize(data));
    position_ += std::ssize(data);
    const std::string_view piece = data.substr(unwanted, end_ ? *end_ - offset_ : data.size());
    RETURN_IF_ERROR(sink_(response_, piece));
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
    attempt.stopped_.Update(attempt.sink_(attempt.response_, {}));
    return attempt.stopped_.ok() ? 0 : 1;
  }

  CURL* curl_ = ThreadHandle();
  int64_t& offset_;
  std::optional<int64_t> end_;
  const BodySink& sink_;
  int64_t position_ = -1;  // the file offset of the next byte that the server will send
  Response response_;
  std::optional<std::chrono::seconds> wait_;
  Status stopped_;
};

Status Pause(Clock::duration length, const BodySink& sink) {
  for (const Clock::time_point end = Clock::now() + length; Clock::now() < end; std::this_thread::sleep_for(kTick)) {
    RETURN_IF_ERROR(sink({}, {}));
  }
  return OkStatus();
}

// Logs the wait only once for all the connections that hit the same limit.
void AnnounceWait(const Resource& resource, std::chrono::seconds wait) {
  static std::atomic<Clock::time_point> announced_until;
  if (announced_until.exchange(Clock::now() + wait) > Clock::now()) return;
  Log(LogLevel::kWarning, "the server is busy or limits the rate of requests; trying again in {} s{}", wait.count(),
      resource.token.empty() ? ". The Hugging Face hub allows more with HF_TOKEN" : "");
}

using CurlString = std::unique_ptr<char, decltype(&curl_free)>;

}  // namespace

Status Transfer(const Resource& resource, int64_t offset, std::optional<int64_t> bytes, const BodySink& sink) {
  if (bytes == 0) return OkStatus();
  if (resource.offline) return Error(StatusCode::kUnavailable, "not in the cache, and HF_HUB_OFFLINE is set");
  const std::optional<int64_t> end = bytes ? std::optional(offset + *bytes) : std::nullopt;
  Clock::time_point last_progress = Clock::now(), trying_since = last_progress;
  std::chrono::seconds retry_timeout = resource.responded_before ? kRetryTimeoutAfterResponse : kRetryTimeoutAtStart,
                       backoff = kMinBackoff;
  for (bool first = true;; first = false) {
    const int64_t before = offset;
    Attempt attempt(offset, end, sink);
    Status status = attempt.Run(resource);
    if (!absl::IsUnavailable(status) || attempt.stopped()) return status;
    if (offset > before) {
      last_progress = trying_since = Clock::now();
      retry_timeout = kRetryTimeoutAfterResponse;
      backoff = kMinBackoff;
      continue;
    }
    if (const std::optional<std::chrono::seconds> asked = attempt.wait()) {
      const std::chrono::seconds wait = std::max(*asked, backoff);
      if (Clock::now() + wait > last_progress + kRateLimitTimeout) {
        return Error(status.code(), "{}, and asks for a pause of {} s; try again after that, which resumes a download",
                     Message(status), wait.count());
      }
      AnnounceWait(resource, wait);
      RETURN_IF_ERROR(Pause(wait, sink));
      trying_since = Clock::now();
    } else if (first || Clock::now() < trying_since + retry_timeout) {
      RETURN_IF_ERROR(Pause(backoff, sink));
    } else {
      return Error(status.code(), "{}; check the network and try again, which resumes a download", Message(status));
    }
    backoff = std::min(2 * backoff, kMaxBackoff);
  }
}

std::string EscapeSegment(std::string_view text) {
  return CurlString(curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free).get();
}

std::string Unescape(std::string_view text) {
  return CurlString(curl_easy_unescape(nullptr, std::string(text).c_str(), 0, nullptr), curl_free).get();
}

}  // namespace caravan::model
