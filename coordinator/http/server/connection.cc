#include "coordinator/http/server/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fcntl.h>
#include <netinet/tcp.h>

#include <array>

#include "base/log.h"
#include "base/size.h"
#include "coordinator/http/server/http_syntax.h"
#include "coordinator/http/server/posted_exchange.h"

namespace caravan {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using std::chrono::milliseconds;
using Task = std::function<void()>;
using OnMoved = std::function<void(error_code, size_t)>;

constexpr milliseconds kLinger{5000};
constexpr int kProbeSeconds = 30;

// Has the kernel end a connection whose peer has vanished without closing it, such as a laptop gone to sleep.
void WatchPeer(int socket, milliseconds patience) {
  const auto set = [socket](int level, int name, int value) { setsockopt(socket, level, name, &value, sizeof value); };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(patience.count()));
}

// A timer that has fired can no longer be cancelled, so its handler looks at its present expiry.
bool Expired(const asio::steady_timer& timer) { return timer.expiry() <= asio::steady_timer::clock_type::now(); }

}  // namespace

// Lives on the I/O thread. A read is pending even while it answers, which is how it notices that the client has left.
class HttpConnection final : public Responder, public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(ServerState& shared, tcp::socket socket)
      : shared_(shared),
        socket_(std::move(socket)),
        deadline_(shared.io),
        silence_(shared.io),
        reader_(shared.limits) {}

  void Open();
  void Close();

  void Respond(HttpResponse response) override;
  void StartEvents(milliseconds keep_alive, Task on_silence) override;
  void SendEvents(std::string events) override;
  void EndEvents() override;

 private:
  enum class State { kReading, kAnswering, kClosing, kClosed };

  bool MakeRoom();
  void Begin(bool has_room);
  void SetBusy(bool busy);
  void Read();
  void AwaitRequest();
  void Parse();
  void TakeHead();
  void CountBody();
  void Dispatch();
  void Refuse(int status, std::string_view message);
  void Send(std::string bytes);
  void Write();
  void EndResponse(std::string last_bytes);
  void Linger();
  void SetDeadline(milliseconds delay);
  void AwaitSilence();

  ServerState& shared_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer deadline_;
  asio::steady_timer silence_;
  State state_ = State::kReading;
  bool busy_ = false;
  asio::steady_timer::time_point idle_since_ = asio::steady_timer::clock_type::now();

  std::array<char, 16384> received_{};
  RequestReader reader_;
  HttpRequest request_;
  size_t counted_body_bytes_ = 0;
  std::shared_ptr<PostedExchange> exchange_;

  Framing framing_;
  bool complete_ = false;  // the whole response has been given to Send
  milliseconds keep_alive_{};
  Task on_silence_;  // while a stream is open
  std::string writing_;
  size_t written_ = 0;
  std::string queued_;
  size_t unread_bytes_ = 0;  // what is left of those two
};

void HttpConnection::Open() {
  error_code ignored;  // a socket that is already broken fails its first read
  socket_.set_option(tcp::no_delay(true), ignored);
  WatchPeer(socket_.native_handle(), shared_.limits.stall);
  fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  const bool has_room = MakeRoom();
  shared_.connections.insert(shared_from_this());
  if (!shared_.tls) return Begin(has_room);
  SetDeadline(shared_.limits.stall);
  tls_.emplace(socket_, *shared_.tls);
  tls_->async_handshake(asio::ssl::stream_base::server, [this, self = shared_from_this(), has_room](error_code error) {
    error || state_ == State::kClosed ? Close() : Begin(has_room);
  });
}

// At the limit it closes the connection that has been idle longest. So only clients with the key can fill the server.
bool HttpConnection::MakeRoom() {
  while (shared_.connections.size() >= shared_.limits.connections) {
    const std::shared_ptr<HttpConnection> idlest = *std::ranges::min_element(
        shared_.connections, {}, [](const auto& other) { return std::pair(other->busy_, other->idle_since_); });
    if (idlest->busy_) return false;
    idlest->Close();
  }
  return true;
}

void HttpConnection::Begin(bool has_room) {
  AwaitRequest();
  Read();
  if (!has_room) {
    Refuse(429, fmt::format("the server has its limit of {} connections; try again", shared_.limits.connections));
  }
}

void HttpConnection::SetBusy(bool busy) {
  if (std::exchange(busy_, busy) == busy) return;
  idle_since_ = asio::steady_timer::clock_type::now();
  const std::lock_guard lock(shared_.mutex);
  shared_.busy += busy ? 1 : -1;
  shared_.idle.notify_all();
}

void HttpConnection::Close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  SetBusy(false);
  if (exchange_) std::exchange(exchange_, nullptr)->Abandon();
  shared_.waiting_body_bytes -= std::exchange(counted_body_bytes_, 0);
  shared_.unread_bytes -= std::exchange(unread_bytes_, 0);
  on_silence_ = nullptr;
  error_code ignored;
  socket_.close(ignored);
  deadline_.cancel();
  silence_.cancel();
  shared_.connections.erase(shared_from_this());
}

void HttpConnection::Read() {
  OnMoved on_read = [this, self = shared_from_this()](error_code error, size_t size) {
    if (error || state_ == State::kClosed) return Close();
    if (state_ == State::kReading || (state_ == State::kAnswering && framing_.reusable)) {
      reader_.Add({received_.data(), size});
    }
    if (state_ == State::kReading) Parse();
    if (reader_.unparsed_bytes() > 2 * shared_.limits.header_bytes) {
      // An endless chunk header, or more pipelined requests than are worth keeping.
      if (state_ == State::kReading) Refuse(400, "the request is not valid HTTP: a chunk's header is too long");
      framing_.reusable = false;
      reader_.DropUnparsed();
    }
    Read();
  };
  const asio::mutable_buffer room = asio::buffer(received_);
  tls_ ? tls_->async_read_some(room, std::move(on_read)) : socket_.async_read_some(room, std::move(on_read));
}

void HttpConnection::AwaitRequest() {
  state_ = State::kReading;
  request_ = {};
  framing_ = {};
  complete_ = false;
  reader_.Restart();
  Parse();
}

void HttpConnection::Parse() {
  using enum RequestReader::Progress::Kind;
  SetDeadline(shared_.limits.stall);
  while (state_ == State::kReading) {
    const RequestReader::Progress progress = reader_.Advance();
    if (progress.kind == kNone) return;
    if (progress.kind == kRefused) {
      reader_.TakeHead(request_);  // which tells in whose shape to refuse
      return Refuse(progress.status, progress.problem);
    }
    progress.kind == kHead ? TakeHead() : CountBody();
    if (state_ == State::kReading && reader_.done()) Dispatch();
  }
}

void HttpConnection::TakeHead() {
  framing_ = reader_.TakeHead(request_);
  SetBusy(request_.method == "POST");  // first, so that whoever closes the door and then counts does not miss it
  if (const std::optional<HttpResponse> refusal = shared_.handler->Screen(request_)) {
    SetBusy(false);
    framing_.reusable = framing_.reusable && reader_.done();
    state_ = State::kAnswering;
    Respond(*refusal);
  } else if (framing_.expects_continue) {
    Send("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

void HttpConnection::CountBody() {
  const size_t size = reader_.body_bytes();
  if ((shared_.waiting_body_bytes += size - std::exchange(counted_body_bytes_, size)) >
      shared_.limits.waiting_body_bytes) {
    Refuse(429, fmt::format("over {} bytes of requests are waiting; try again", shared_.limits.waiting_body_bytes));
  }
}

void HttpConnection::Dispatch() {
  state_ = State::kAnswering;
  deadline_.expires_at(asio::steady_timer::time_point::max());
  exchange_ = PostedExchange::Make(shared_, weak_from_this());
  request_.body = reader_.TakeBody();
  counted_body_bytes_ = 0;
  // A request without a body is quick, and /health must not wait behind long prompts.
  asio::thread_pool& threads = request_.body.empty() ? shared_.reply_threads : shared_.request_threads;
  asio::post(threads, Task([&shared = shared_, request = std::move(request_), exchange = exchange_] {
               try {
                 shared.handler->Handle(request, exchange);
               } catch (const std::exception& error) {
                 Log(LogLevel::kError, "{} failed: {}", request.path, error.what());
                 exchange->Respond(shared.handler->Refuse(request, 500, error.what()));
               }
               shared.waiting_body_bytes -= request.body.size();
             }));
}

void HttpConnection::Refuse(int status, std::string_view message) {
  shared_.waiting_body_bytes -= std::exchange(counted_body_bytes_, 0);
  reader_.Restart();
  state_ = State::kAnswering;
  framing_.reusable = false;
  Respond(shared_.handler->Refuse(request_, status, message));
}

void HttpConnection::Respond(HttpResponse response) {
  if (state_ != State::kAnswering) return;
  const std::string length = fmt::format("Content-Length: {}\r\n", response.body.size());
  Send(ResponseHead(response, length, framing_.reusable));
  EndResponse(framing_.head_only ? "" : std::move(response.body));
}

void HttpConnection::StartEvents(milliseconds keep_alive, Task on_silence) {
  if (state_ != State::kAnswering) return;
  framing_.reusable = framing_.reusable && framing_.chunked;  // in HTTP/1.0 only closing can end a stream
  // X-Accel-Buffering keeps nginx from holding events back.
  Send(ResponseHead({.content_type = "text/event-stream; charset=utf-8", .headers = {{"X-Accel-Buffering", "no"}}},
                    framing_.chunked ? "Transfer-Encoding: chunked\r\n" : "", framing_.reusable));
  keep_alive_ = keep_alive;
  on_silence_ = std::move(on_silence);
  AwaitSilence();
}

void HttpConnection::SendEvents(std::string events) {
  if (state_ != State::kAnswering || events.empty()) return;
  const HttpLimits& limits = shared_.limits;
  const bool scarce = shared_.unread_bytes > limits.all_unread_bytes;
  // One large event that is being written, such as a scored prompt, is no sign of a slow reader.
  if (queued_.size() > (scarce ? limits.all_unread_bytes / limits.connections : limits.unread_bytes)) {
    Log(LogLevel::kWarning, "dropped a client that left {} unread", FormatBytes(static_cast<int64_t>(unread_bytes_)));
    return Close();
  }
  Send(framing_.chunked ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : std::move(events));
  AwaitSilence();
}

void HttpConnection::EndEvents() {
  if (state_ != State::kAnswering) return;
  on_silence_ = nullptr;
  silence_.cancel();
  EndResponse(framing_.chunked ? "0\r\n\r\n" : "");
}

void HttpConnection::EndResponse(std::string last_bytes) {
  complete_ = true;
  exchange_.reset();
  Send(std::move(last_bytes));
}

// A body can have hundreds of megabytes, and every stream would wait while it was copied.
void HttpConnection::Send(std::string bytes) {
  unread_bytes_ += bytes.size();
  shared_.unread_bytes += bytes.size();
  queued_ = queued_.empty() ? std::move(bytes) : std::move(queued_) + bytes;
  if (writing_.empty()) Write();
}

void HttpConnection::Write() {
  if (written_ == writing_.size()) {
    std::exchange(queued_, {}).swap(writing_);
    written_ = 0;
  }
  if (writing_.empty()) {
    if (complete_) {
      SetBusy(false);
      return framing_.reusable ? AwaitRequest() : Linger();
    }
    if (state_ == State::kAnswering) deadline_.expires_at(asio::steady_timer::time_point::max());
    return;
  }
  SetDeadline(shared_.limits.stall);
  OnMoved on_written = [this, self = shared_from_this()](error_code error, size_t size) {
    if (error || state_ == State::kClosed) return Close();
    written_ += size;
    unread_bytes_ -= size;
    shared_.unread_bytes -= size;
    Write();
  };
  const asio::const_buffer rest = asio::buffer(writing_) + written_;
  tls_ ? tls_->async_write_some(rest, std::move(on_written)) : socket_.async_write_some(rest, std::move(on_written));
}

// Closing with input unread would reset the connection, and the client might never see its response.
void HttpConnection::Linger() {
  state_ = State::kClosing;
  SetDeadline(kLinger);
  // TLS's own farewell tells the end of a response from a cut. After it, the rest of a refused body would be an error.
  if (tls_ && reader_.done()) return tls_->async_shutdown([self = shared_from_this()](error_code /*error*/) {});
  error_code ignored;
  socket_.shutdown(tcp::socket::shutdown_send, ignored);
}

void HttpConnection::SetDeadline(milliseconds delay) {
  deadline_.expires_after(delay);
  deadline_.async_wait([this, self = shared_from_this()](error_code error) {
    if (!error && Expired(deadline_)) Close();
  });
}

void HttpConnection::AwaitSilence() {
  silence_.expires_after(keep_alive_);
  silence_.async_wait([this, self = shared_from_this()](error_code error) {
    if (!error && on_silence_ && Expired(silence_)) exchange_->Post(on_silence_);
  });
}

void OpenConnection(ServerState& server, tcp::socket socket) {
  std::make_shared<HttpConnection>(server, std::move(socket))->Open();
}

void CloseConnections(ServerState& server) {
  for (const auto& connection : std::exchange(server.connections, {})) connection->Close();
}

}  // namespace caravan
