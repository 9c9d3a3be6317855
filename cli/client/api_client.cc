#include "cli/client/api_client.h"

#include <absl/strings/ascii.h>
#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/files/file.h"

namespace caravan::cli {
namespace {

using Json = ApiClient::Json;

constexpr long kConnectSeconds = 10;
constexpr long kResponseTimeoutSeconds = 120;  // a stream sends keep-alive comments far more often

std::string UrlPart(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, CURLU_DEFAULT_PORT);
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text ? text : "";
}

long ResponseCode(CURL* curl) {
  long code = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  return code;
}

std::string_view TextInfo(CURL* curl, CURLINFO info) {
  const char* text = nullptr;
  curl_easy_getinfo(curl, info, &text);
  return text ? text : "";
}

// Returns the message of an OpenAI-style error, or an empty string.
std::string ErrorMessage(const Json& reply) {
  const Json::json_pointer place("/error/message");
  return reply.contains(place) && reply[place].is_string() ? reply[place].get<std::string>() : "";
}

}  // namespace

struct ApiClient::Transfer {
  CURL* curl = nullptr;
  const Interrupt* interrupt = nullptr;
  std::function<void(const Json&)> on_chunk;  // for a stream
  std::string received;
  bool done = false;
  Status failure;

  static size_t Receive(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.received.append(bytes, count);
    if (transfer.on_chunk && ResponseCode(transfer.curl) == 200) transfer.TakeLines();
    return transfer.failure.ok() ? count : 0;
  }

  static int IsInterrupted(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const Interrupt* interrupt = static_cast<Transfer*>(self)->interrupt;
    return interrupt && interrupt->raised() ? 1 : 0;
  }

  void TakeLines() {
    size_t begin = 0;
    for (size_t end = 0; failure.ok() && (end = received.find('\n', begin)) != std::string::npos; begin = end + 1) {
      const std::string_view line = std::string_view(received).substr(begin, end - begin);
      if (line.starts_with("data: ")) TakeData(line.substr(6));
    }
    received.erase(0, begin);
  }

  void TakeData(std::string_view data) {
    done = data == "[DONE]";
    if (done) return;
    try {  // nothing may be thrown through libcurl
      const Json chunk = Json::parse(data);
      if (chunk.contains("error")) {
        failure = Error(StatusCode::kAborted, "{}", ErrorMessage(chunk));
      } else {
        on_chunk(chunk);
      }
    } catch (const Json::exception& error) {
      failure = Error(StatusCode::kDataLoss, "the stream is not one of Caravan's: {}", error.what());
    }
  }
};

StatusOr<ApiClient> ApiClient::Create(const Endpoint& endpoint) {
  ApiClient client;
  client.url_ = endpoint.url;
  if (client.url_.ends_with("/v1")) client.url_.resize(client.url_.size() - 3);  // as OpenAI's clients take it

  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, client.url_.c_str(), 0) != CURLUE_OK ||
      !(client.url_.starts_with("http://") || client.url_.starts_with("https://"))) {
    return Invalid("'{}' is not a cluster's URL; write it like {}", endpoint.url, Endpoint().url);
  }
  ASSIGN_OR_RETURN(client.address_,
                   ParseAddress(UrlPart(url.get(), CURLUPART_HOST) + ":" + UrlPart(url.get(), CURLUPART_PORT)));

  client.api_key_ = std::string(absl::StripAsciiWhitespace(endpoint.api_key));
  if (std::ranges::any_of(client.api_key_, absl::ascii_iscntrl)) {
    return Invalid("CARAVAN_API_KEY has a line break or another control character; set it to the key alone");
  }

  CURL* curl = curl_easy_init();
  CARAVAN_CHECK(curl != nullptr);
  client.curl_.reset(curl, curl_easy_cleanup);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kResponseTimeoutSeconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::Receive);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Transfer::IsInterrupted);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
  if (client.address_.IsLoopback()) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (!endpoint.ca_file.empty()) {
    RETURN_IF_ERROR(At("--cacert", File::OpenToRead(endpoint.ca_file).status()));
    curl_easy_setopt(curl, CURLOPT_CAINFO, endpoint.ca_file.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  return client;
}

void ApiClient::DisableResponseTimeout() { curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_TIME, 0L); }

bool ApiClient::IsLocal() const {
  // A connection to one of a machine's own addresses comes from that address. Through a proxy, the peer is the proxy.
  const Address own{ResolveHost(address_.host).value_or("?")};
  return TextInfo(curl_.get(), CURLINFO_PRIMARY_IP) == own.host
             ? own.IsLoopback() || TextInfo(curl_.get(), CURLINFO_LOCAL_IP) == own.host
             : address_.IsLoopback();
}

StatusOr<Json> ApiClient::Get(std::string_view path) { return Fetch(path, nullptr); }

StatusOr<Json> ApiClient::Post(std::string_view path, const Json& body) { return Fetch(path, &body); }

Status ApiClient::Stream(std::string_view path, const Json& body, const Interrupt& interrupt,
                         const std::function<void(const Json&)>& on_chunk) {
  Transfer transfer = {.interrupt = &interrupt, .on_chunk = on_chunk};
  RETURN_IF_ERROR(Perform(path, &body, transfer));
  if (transfer.done) return OkStatus();
  return Error(StatusCode::kUnavailable, "{}: the answer was cut short; see the cluster's log", url_);
}

StatusOr<Json> ApiClient::Fetch(std::string_view path, const Json* body) {
  Transfer transfer;
  RETURN_IF_ERROR(Perform(path, body, transfer));
  Json reply = Json::parse(transfer.received, nullptr, /*allow_exceptions=*/false);
  if (reply.is_object()) return StatusOr<Json>(absl::in_place, std::move(reply));
  return Error(StatusCode::kUnknown, "{}{} does not answer as a cluster does; check --url", url_, path);
}

Status ApiClient::Perform(std::string_view path, const Json* body, Transfer& transfer) {
  CURL* curl = transfer.curl = curl_.get();
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  if (!api_key_.empty()) curl_slist_append(headers.get(), ("Authorization: Bearer " + api_key_).c_str());
  const std::string payload = body ? body->dump() : "";
  curl_easy_setopt(curl, CURLOPT_URL, (url_ + std::string(path)).c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, payload.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPGET, body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);

  const CURLcode result = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.failure);
  if (result == CURLE_ABORTED_BY_CALLBACK) return Error(StatusCode::kCancelled, "interrupted");
  if (result == CURLE_COULDNT_CONNECT) {
    return Error(StatusCode::kUnavailable,
                 "no cluster answers at {}; start one with `caravan up`, or name it with --url or CARAVAN_URL", url_);
  }
  if (result == CURLE_PARTIAL_FILE && transfer.on_chunk) return OkStatus();  // Stream reports the truncation
  if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
    return Error(StatusCode::kUnauthenticated,
                 "{} has a certificate that is not trusted, or is for another name; put its name in --url, and its "
                 "authority's PEM file in --cacert or CARAVAN_CACERT",
                 url_);
  }
  if (result != CURLE_OK) {
    // A TLS server hangs up on plain HTTP, and a plain server fails the TLS handshake.
    const bool other_scheme =
        result == CURLE_SSL_CONNECT_ERROR ||
        (!answered_ && url_.starts_with("http://") && (result == CURLE_GOT_NOTHING || result == CURLE_RECV_ERROR));
    return Error(StatusCode::kUnavailable, "{}: {}{}", url_, curl_easy_strerror(result),
                 other_scheme ? "; check whether it is http:// or https://" : "");
  }
  answered_ = true;

  const long code = ResponseCode(curl);
  if (code / 100 == 2) return OkStatus();
  const std::string message = ErrorMessage(Json::parse(transfer.received, nullptr, /*allow_exceptions=*/false));
  // A cluster serves every route that this client uses, so a 404 comes from some other server.
  if (message.empty() || code == 404) {
    return Error(StatusCode::kUnknown, "{}{} answered HTTP {}; check --url", url_, path, code);
  }
  return Error(code == 400 || code == 413 ? StatusCode::kInvalidArgument : StatusCode::kFailedPrecondition, "{}",
               message);
}

}  // namespace caravan::cli
