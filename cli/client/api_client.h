// A client of a cluster's HTTP API.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/net/address.h"
#include "base/status.h"
#include "base/system/interrupt.h"
#include "cli/client/endpoint.h"

namespace caravan::cli {

// Keeps its connection open between calls. Not thread-safe. An error carries the server's own message. Its code is
// kInvalidArgument for a bad request, kUnavailable if nothing responds, and kUnauthenticated if the server's
// certificate is not trusted.
class ApiClient {
 public:
  using Json = nlohmann::ordered_json;

  // Validates `endpoint`, but does not connect.
  static StatusOr<ApiClient> Create(const Endpoint& endpoint);

  const std::string& url() const { return url_; }
  const Address& address() const { return address_; }

  // Whether the last response came from this machine.
  bool IsLocal() const;

  // Makes later calls wait for a response indefinitely, as long as TCP keep-alive finds the server's machine.
  void DisableResponseTimeout();

  // These return a JSON object.
  StatusOr<Json> Get(std::string_view path);
  StatusOr<Json> Post(std::string_view path, const Json& body);

  // Calls `on_chunk` for each chunk of a streamed completion. Succeeds only if the stream is complete. When `interrupt`
  // is raised, it closes the connection, which cancels the request, and returns kCancelled.
  Status Stream(std::string_view path, const Json& body, const Interrupt& interrupt,
                const std::function<void(const Json&)>& on_chunk);

 private:
  struct Transfer;

  ApiClient() = default;
  Status Perform(std::string_view path, const Json* body, Transfer& transfer);
  StatusOr<Json> Fetch(std::string_view path, const Json* body);

  std::string url_;
  Address address_;
  std::string api_key_;
  std::shared_ptr<void> curl_;
  bool answered_ = false;
};

}  // namespace caravan::cli
