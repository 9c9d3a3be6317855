// The connections of an HTTP server. A heavy header, for the server alone.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/thread_pool.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>

#include "coordinator/http/api_limits.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan {

class HttpConnection;

// What all connections share. Only the I/O thread touches `connections` and `unread_bytes`.
struct ServerState {
  std::unique_ptr<const HttpHandler> handler;
  HttpLimits limits;
  std::optional<boost::asio::ssl::context> tls;
  std::mutex mutex;  // guards `busy`
  std::condition_variable idle;
  int busy = 0;  // connections with a POST that was let in, and whose response has yet to be written
  std::atomic<size_t> waiting_body_bytes = 0;
  size_t unread_bytes = 0;
  boost::asio::thread_pool request_threads{4};
  boost::asio::thread_pool reply_threads{2};
  boost::asio::thread_pool long_threads{1};
  boost::asio::io_context io{1};
  std::set<std::shared_ptr<HttpConnection>> connections;
};

// Both are for the I/O thread.
void OpenConnection(ServerState& server, boost::asio::ip::tcp::socket socket);
void CloseConnections(ServerState& server);

}  // namespace caravan
