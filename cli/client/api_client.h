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

namespace caravan {

// Keeps its connection between calls. For one thread at a time. A failure has the server's own message, with
// kInvalidArgument for a request that was refused as wrong, kUnavailable where nothing answers, and kUnauthenticated
// for a server whose certificate is not trusted.
class ApiClient {
 public:
  using Json = nlohmann::ordered_json;

  // Contacts nobody.
  static StatusOr<ApiClient> Create(const Endpoint& endpoint);

  const std::string& url() const { return url_; }
  const Address& address() const { return address_; }

  // Whether the last response came from this machine.
  bool IsLocal() const;

  // From now on, waits for a response for as long as the server's machine is there.
  void BePatient();

  // The result is an object.
  StatusOr<Json> Get(std::string_view path);
  StatusOr<Json> Post(std::string_view path, const Json& body);

  // Calls `on_chunk` for each chunk of a streamed completion. Succeeds only if the stream is complete. Once `interrupt`
  // is raised it hangs up, which cancels the request, and gives kCancelled.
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

}  // namespace caravan
