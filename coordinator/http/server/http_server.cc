#include "coordinator/http/server/http_server.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fcntl.h>

#include <thread>

#include "base/files/file.h"
#include "coordinator/http/server/connection.h"

namespace caravan::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptRetry{100};
constexpr int64_t kMaxPemBytes = 1 << 20;

class AsioServer final : public HttpServer {
 public:
  ~AsioServer() override { Stop(); }

  error_code Listen(const std::string& host, int port) {
    error_code error;
    const auto found = tcp::resolver(shared_.io).resolve(host, std::to_string(port), tcp::resolver::passive, error);
    if (error) return error;
    // A name with both kinds of address, such as localhost, is reached by more clients over IPv4.
    const auto v4 = std::find_if(found.begin(), found.end(), [](auto& it) { return it.endpoint().address().is_v4(); });
    address_ = (v4 == found.end() ? found.begin() : v4)->endpoint();
    acceptor_.open(address_.protocol(), error);
    if (!error) acceptor_.set_option(tcp::acceptor::reuse_address(true), error);
    if (!error) acceptor_.bind(address_, error);
    if (!error) acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    if (!error) address_ = acceptor_.local_endpoint(error);
    if (!error) fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);  // workers must not inherit the port
    return error;
  }

  Status UseTls(const std::string& certificate_file, const std::string& key_file) override {
    ASSIGN_OR_RETURN(const std::string certificate, ReadWholeFile(certificate_file, kMaxPemBytes));
    ASSIGN_OR_RETURN(const std::string key, ReadWholeFile(key_file, kMaxPemBytes));
    asio::ssl::context tls(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
    tls.set_password_callback([](size_t, auto) { return std::string(); });  // OpenSSL must not prompt
    error_code error;
    tls.use_private_key(asio::buffer(key), asio::ssl::context::pem, error);
    if (error) return Invalid("{} is not a private key in PEM without a pass phrase", key_file);
    tls.use_certificate_chain(asio::buffer(certificate), error);
    if (error)
      return Invalid("{} is not a certificate in PEM that can be served: {}", certificate_file, error.message());
    if (SSL_CTX_check_private_key(tls.native_handle()) != 1) {
      return Invalid("{} is not the key of the first certificate in {}", key_file, certificate_file);
    }
    shared_.tls = std::move(tls);
    return OkStatus();
  }

  int port() const override { return address_.port(); }

  std::string url() const override {
    const asio::ip::address ip = address_.address();
    const char* scheme = shared_.tls ? "https" : "http";
    if (ip.is_v6()) return fmt::format("{}://[{}]:{}", scheme, ip.is_unspecified() ? "::1" : ip.to_string(), port());
    return fmt::format("{}://{}:{}", scheme, ip.is_unspecified() ? "127.0.0.1" : ip.to_string(), port());
  }

  void Serve(std::unique_ptr<const HttpHandler> handler, const HttpLimits& limits) override {
    shared_.handler = std::move(handler);
    shared_.limits = limits;
    Accept();
    io_thread_ = std::thread([this] { shared_.io.run(); });
  }

  bool WaitUntilIdle(std::chrono::milliseconds timeout) override {
    MutexLock lock(shared_.mutex);
    return shared_.idle.wait_for(lock, timeout,
                                 [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(shared_.mutex) { return shared_.busy == 0; });
  }

  void Stop() override {
    if (!io_thread_.joinable()) return;
    asio::post(shared_.io, [this] {
      acceptor_.close();
      CloseConnections(shared_);
    });
    io_thread_.join();
    shared_.request_threads.join();
    shared_.reply_threads.join();
    shared_.long_threads.join();
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {  // most likely out of file descriptors, until a connection closes
        retry_.expires_after(kAcceptRetry);
        return retry_.async_wait([this](error_code) { Accept(); });
      }
      OpenConnection(shared_, std::move(socket));
      Accept();
    });
  }

  ServerState shared_;
  tcp::endpoint address_;
  tcp::acceptor acceptor_{shared_.io};
  asio::steady_timer retry_{shared_.io};
  std::thread io_thread_;
};

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Bind(const std::string& host, int port) {
  auto server = std::make_unique<AsioServer>();
  const error_code error = server->Listen(host, port);
  if (error == asio::error::address_in_use) {
    return Error(StatusCode::kAlreadyExists,
                 "cannot listen on {}:{}: the port is in use; stop what holds it, or choose another with --port", host,
                 port);
  }
  if (error) return Invalid("cannot listen on {}:{}: {}; check `listen`", host, port, error.message());
  return server;
}

bool IsIpAddress(const std::string& host) {
  error_code error;
  asio::ip::make_address(host, error);
  return !error;
}

}  // namespace caravan::http
