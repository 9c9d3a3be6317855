#include "coordinator/http/server/http_syntax.h"

#include <absl/strings/ascii.h>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <fmt/core.h>

#include <optional>
#include <sstream>

namespace caravan::http {
namespace {

namespace beast_http = boost::beast::http;
using Head = beast_http::response<beast_http::empty_body>;

std::string SerializeHead(Head& head, const Framing& framing) {
  head.set(beast_http::field::connection, framing.reusable ? "keep-alive" : "close");
  head.set(beast_http::field::cache_control, "no-store");
  head.set("X-Content-Type-Options", "nosniff");
  return (std::ostringstream() << head.base()).str();
}

}  // namespace

struct RequestReader::State {
  boost::beast::flat_buffer unparsed;
  std::optional<beast_http::request_parser<beast_http::string_body>> parser;
};

RequestReader::RequestReader(const HttpLimits& limits) : limits_(limits), state_(std::make_unique<State>()) {
  Restart();
}

RequestReader::~RequestReader() = default;

void RequestReader::Add(std::string_view bytes) {
  state_->unparsed.commit(boost::asio::buffer_copy(state_->unparsed.prepare(bytes.size()), boost::asio::buffer(bytes)));
}

size_t RequestReader::unparsed_bytes() const { return state_->unparsed.size(); }

void RequestReader::DropUnparsed() { state_->unparsed.clear(); }

void RequestReader::Restart() {
  state_->parser.emplace();
  state_->parser->header_limit(static_cast<uint32_t>(limits_.header_bytes));
  state_->parser->body_limit(limits_.body_bytes);
}

RequestReader::Progress RequestReader::Advance() {
  using enum Progress::Kind;
  if (unparsed_bytes() == 0) return {};
  const bool had_head = state_->parser->is_header_done();
  boost::system::error_code error;
  state_->unparsed.consume(state_->parser->put(state_->unparsed.data(), error));
  if (error == beast_http::error::need_more) return {};
  if (error == beast_http::error::body_limit) {
    return {kRefused, 413, fmt::format("the body is over the limit of {} bytes", limits_.body_bytes)};
  }
  if (error == beast_http::error::header_limit) {
    return {kRefused, 431, fmt::format("the headers are over the limit of {} bytes", limits_.header_bytes)};
  }
  if (error) return {kRefused, 400, "the request is not valid HTTP: " + error.message()};
  return {.kind = !had_head && state_->parser->is_header_done() ? kHead : kBody};
}

Framing RequestReader::TakeHead(HttpRequest& request) const {
  const auto& head = state_->parser->get();
  const bool head_only = head.method() == beast_http::verb::head;
  request.method = head_only ? "GET" : std::string(head.method_string());
  request.path = std::string(head.target().substr(0, head.target().find('?')));
  for (const auto& field : head) {
    request.headers.emplace(absl::AsciiStrToLower(std::string(field.name_string())), std::string(field.value()));
  }
  const bool http_1_1 = head.version() >= 11;
  return {.head_only = head_only,
          .chunked = http_1_1,
          .reusable = head.keep_alive(),
          .expects_continue = http_1_1 && boost::beast::iequals(head[beast_http::field::expect], "100-continue")};
}

size_t RequestReader::body_bytes() const { return state_->parser->get().body().size(); }

bool RequestReader::done() const { return state_->parser->is_done(); }

std::string RequestReader::TakeBody() { return std::move(state_->parser->get().body()); }

std::string ResponseHead(const HttpResponse& response, const Framing& framing) {
  Head head;
  head.result(response.status);
  head.set(beast_http::field::content_type, response.content_type);
  head.content_length(response.body.size());
  for (const auto& [name, value] : response.headers) head.insert(name, value);
  return SerializeHead(head, framing);
}

std::string EventStreamHead(const Framing& framing) {
  Head head;
  head.set(beast_http::field::content_type, "text/event-stream; charset=utf-8");
  head.chunked(framing.chunked);
  head.set("X-Accel-Buffering", "no");  // keeps nginx from holding events back
  return SerializeHead(head, framing);
}

}  // namespace caravan::http
