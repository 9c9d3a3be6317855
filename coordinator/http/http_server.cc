#include "coordinator/http/http_server.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fcntl.h>

#include <thread>

#include "coordinator/http/connection.h"

namespace caravan {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptRetry{100};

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
    if (!error) fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);  // or the workers would hold the port too
    return error;
  }

  int port() const override { return address_.port(); }

  std::string url() const override {
    const asio::ip::address ip = address_.address();
    if (ip.is_v6()) return fmt::format("http://[{}]:{}", ip.is_unspecified() ? "::1" : ip.to_string(), port());
    return fmt::format("http://{}:{}", ip.is_unspecified() ? "127.0.0.1" : ip.to_string(), port());
  }

  void Serve(std::unique_ptr<const HttpHandler> handler, const HttpLimits& limits) override {
    shared_.handler = std::move(handler);
    shared_.limits = limits;
    Accept();
    io_thread_ = std::thread([this] { shared_.io.run(); });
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

}  // namespace caravan
