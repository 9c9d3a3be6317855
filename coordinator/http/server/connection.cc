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

namespace caravan::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using std::chrono::milliseconds;
using Task = std::function<void()>;
using IoCallback = std::function<void(error_code, size_t)>;

constexpr milliseconds kLinger{5000};
constexpr int kProbeSeconds = 30;

// Has the kernel end a connection whose peer has vanished without closing it, such as a laptop gone to sleep.
void EnableTcpKeepAlive(int socket, milliseconds timeout) {
  const auto set = [socket](int level, int name, int value) { setsockopt(socket, level, name, &value, sizeof value); };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(timeout.count()));
}

// A timer that has fired can no longer be cancelled, so its handler looks at its present expiry.
bool Expired(const asio::steady_timer& timer) { return timer.expiry() <= asio::steady_timer::clock_type::now(); }

}  // namespace

// A connection is used only on the I/O thread. It keeps a read pending even while it responds, which is how it notices
// that the client has disconnected.
class HttpConnection final : public Responder, public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(ServerState& shared, tcp::socket socket)
      : shared_(shared),
        socket_(std::move(socket)),
        deadline_(shared.io),
        keep_alive_timer_(shared.io),
        reader_(shared.limits) {}

  void Open();
  void Close();

  void Respond(HttpResponse response) override;
  void StartEvents(milliseconds keep_alive, Task on_keep_alive) override;
  void SendEvents(std::string events) override;
  void EndEvents() override;

 private:
  enum class State { kReading, kAnswering, kClosing, kClosed };

  bool FreeConnectionSlot();
  void Begin(bool has_slot);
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
  void RestartKeepAliveTimer();

  ServerState& shared_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer deadline_;
  asio::steady_timer keep_alive_timer_;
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
  Task on_keep_alive_;  // set while a stream is open
  std::string writing_;
  size_t written_ = 0;
  std::string queued_;
  size_t unread_bytes_ = 0;  // of `writing_` and `queued_`, not yet written
};

void HttpConnection::Open() {
  error_code ignored;  // a socket that is already broken fails its first read
  socket_.set_option(tcp::no_delay(true), ignored);
  EnableTcpKeepAlive(socket_.native_handle(), shared_.limits.stall_timeout);
  fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  const bool has_slot = FreeConnectionSlot();
  shared_.connections.insert(shared_from_this());
  if (!shared_.tls) return Begin(has_slot);
  SetDeadline(shared_.limits.stall_timeout);
  tls_.emplace(socket_, *shared_.tls);
  tls_->async_handshake(asio::ssl::stream_base::server, [this, self = shared_from_this(), has_slot](error_code error) {
    error || state_ == State::kClosed ? Close() : Begin(has_slot);
  });
}

// At the connection limit, this closes the connection that has been idle longest, and returns false if all are busy.
// Only an authorized request makes a connection busy, so clients without the key cannot fill the server.
bool HttpConnection::FreeConnectionSlot() {
  while (shared_.connections.size() >= shared_.limits.connections) {
    const std::shared_ptr<HttpConnection> idlest = *std::ranges::min_element(
        shared_.connections, {}, [](const auto& other) { return std::pair(other->busy_, other->idle_since_); });
    if (idlest->busy_) return false;
    idlest->Close();
  }
  return true;
}

void HttpConnection::Begin(bool has_slot) {
  AwaitRequest();
  Read();
  if (!has_slot) {
    Refuse(429, fmt::format("the server has its limit of {} connections; try again", shared_.limits.connections));
  }
}

void HttpConnection::SetBusy(bool busy) {
  if (std::exchange(busy_, busy) == busy) return;
  idle_since_ = asio::steady_timer::clock_type::now();
  const MutexLock lock(shared_.mutex);
  shared_.busy += busy ? 1 : -1;
  shared_.idle.notify_all();
}

void HttpConnection::Close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  SetBusy(false);
  if (exchange_) std::exchange(exchange_, nullptr)->NotifyDisconnect();
  shared_.waiting_body_bytes -= std::exchange(counted_body_bytes_, 0);
  shared_.unread_bytes -= std::exchange(unread_bytes_, 0);
  on_keep_alive_ = nullptr;
  error_code ignored;
  socket_.close(ignored);
  deadline_.cancel();
  keep_alive_timer_.cancel();
  shared_.connections.erase(shared_from_this());
}

void HttpConnection::Read() {
  IoCallback on_read = [this, self = shared_from_this()](error_code error, size_t size) {
    if (error || state_ == State::kClosed) return Close();
    if (state_ == State::kReading || (state_ == State::kAnswering && framing_.reusable)) {
      reader_.Add({received_.data(), size});
    }
    if (state_ == State::kReading) Parse();
    if (reader_.unparsed_bytes() > 2 * shared_.limits.header_bytes) {
      // The client is sending an endless chunk header, or more pipelined requests than are worth keeping.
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
  SetDeadline(shared_.limits.stall_timeout);
  while (state_ == State::kReading) {
    const RequestReader::Progress progress = reader_.Advance();
    if (progress.kind == kNone) return;
    if (progress.kind == kRefused) {
      reader_.TakeHead(request_);  // the path and headers choose the API's error format
      return Refuse(progress.status, progress.problem);
    }
    progress.kind == kHead ? TakeHead() : CountBody();
    if (state_ == State::kReading && reader_.done()) Dispatch();
  }
}

void HttpConnection::TakeHead() {
  framing_ = reader_.TakeHead(request_);
  // The request is counted before it is checked, so that StopAdmitting followed by WaitUntilIdle cannot miss it.
  SetBusy(request_.method == "POST");
  if (const std::optional<HttpResponse> refusal = shared_.handler->CheckHeaders(request_)) {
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
                 exchange->Respond(shared.handler->ErrorResponse(request, 500, error.what()));
               }
               shared.waiting_body_bytes -= request.body.size();
             }));
}

void HttpConnection::Refuse(int status, std::string_view message) {
  shared_.waiting_body_bytes -= std::exchange(counted_body_bytes_, 0);
  reader_.Restart();
  state_ = State::kAnswering;
  framing_.reusable = false;
  Respond(shared_.handler->ErrorResponse(request_, status, message));
}

void HttpConnection::Respond(HttpResponse response) {
  if (state_ != State::kAnswering) return;
  Send(ResponseHead(response, framing_));
  EndResponse(framing_.head_only ? "" : std::move(response.body));
}

void HttpConnection::StartEvents(milliseconds keep_alive, Task on_keep_alive) {
  if (state_ != State::kAnswering) return;
  framing_.reusable = framing_.reusable && framing_.chunked;  // in HTTP/1.0 only closing can end a stream
  Send(EventStreamHead(framing_));
  keep_alive_ = keep_alive;
  on_keep_alive_ = std::move(on_keep_alive);
  RestartKeepAliveTimer();
}

void HttpConnection::SendEvents(std::string events) {
  if (state_ != State::kAnswering || events.empty()) return;
  const HttpLimits& limits = shared_.limits;
  const bool over_total_limit = shared_.unread_bytes > limits.all_unread_bytes;
  // One large event that is being written, such as a scored prompt, is no sign of a slow reader.
  if (queued_.size() > (over_total_limit ? limits.all_unread_bytes / limits.connections : limits.unread_bytes)) {
    Log(LogLevel::kWarning, "dropped a client that left {} unread", FormatBytes(static_cast<int64_t>(unread_bytes_)));
    return Close();
  }
  Send(framing_.chunked ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : std::move(events));
  RestartKeepAliveTimer();
}

void HttpConnection::EndEvents() {
  if (state_ != State::kAnswering) return;
  on_keep_alive_ = nullptr;
  keep_alive_timer_.cancel();
  EndResponse(framing_.chunked ? "0\r\n\r\n" : "");
}

void HttpConnection::EndResponse(std::string last_bytes) {
  complete_ = true;
  exchange_.reset();
  Send(std::move(last_bytes));
}

// The bytes are moved where possible: a body can have hundreds of megabytes, and every stream would wait for a copy.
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
  SetDeadline(shared_.limits.stall_timeout);
  IoCallback on_written = [this, self = shared_from_this()](error_code error, size_t size) {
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
  // TLS's close_notify lets the client tell a complete response from a truncated one. It is skipped while a refused
  // body is still arriving, since data after it would be an error.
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

void HttpConnection::RestartKeepAliveTimer() {
  keep_alive_timer_.expires_after(keep_alive_);
  keep_alive_timer_.async_wait([this, self = shared_from_this()](error_code error) {
    if (!error && on_keep_alive_ && Expired(keep_alive_timer_)) exchange_->Post(on_keep_alive_);
  });
}

void OpenConnection(ServerState& server, tcp::socket socket) {
  std::make_shared<HttpConnection>(server, std::move(socket))->Open();
}

void CloseConnections(ServerState& server) {
  for (const auto& connection : std::exchange(server.connections, {})) connection->Close();
}

}  // namespace caravan::http
