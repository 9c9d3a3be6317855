// The connections of an HTTP server. It includes Boost.Beast, so only the server uses it.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/thread_pool.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <optional>
#include <set>

#include "base/mutex.h"
#include "coordinator/http/api_limits.h"
#include "coordinator/http/server/http_exchange.h"

namespace caravan::http {

class HttpConnection;

// The state that all connections share. Only the I/O thread touches `connections` and `unread_bytes`.
struct ServerState {
  std::unique_ptr<const HttpHandler> handler;
  HttpLimits limits;
  std::optional<boost::asio::ssl::context> tls;
  Mutex mutex;
  std::condition_variable_any idle;     // notified when `busy` changes
  int busy ABSL_GUARDED_BY(mutex) = 0;  // connections with an admitted POST whose response is not yet written
  std::atomic<size_t> waiting_body_bytes = 0;
  size_t unread_bytes = 0;
  boost::asio::thread_pool request_threads{4};  // parse and tokenize request bodies
  boost::asio::thread_pool reply_threads{2};    // run HttpExchange::Post's tasks, and requests without a body
  boost::asio::thread_pool long_threads{1};     // runs HttpExchange::PostLong's tasks
  boost::asio::io_context io{1};
  std::set<std::shared_ptr<HttpConnection>> connections;
};

// Call these only on the I/O thread.
void OpenConnection(ServerState& server, boost::asio::ip::tcp::socket socket);
void CloseConnections(ServerState& server);

}  // namespace caravan::http
