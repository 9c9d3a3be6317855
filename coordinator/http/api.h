// What the server needs to know of a vendor's API. To add one, fill in an Api and list it in api.cc.
#pragma once

#include <ctime>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan::http {

struct Api {
  // Both tokenize, so they may take long. A wrong request is kInvalidArgument. No result may outlive `text`.
  using Parse = StatusOr<ParsedRequest> (*)(const text::Json& body, const text::TextModel& text,
                                            const coordinator::ClusterStatus& cluster);
  using Tokenize = StatusOr<text::Json> (*)(const text::TextModel& text, const text::Json& body);

  // The HTTP status follows from the code of `failure`, unless it is given.
  HttpResponse ErrorResponse(const Status& failure, std::optional<int> http_status = std::nullopt) const;

  // The API's POST routes, by path. Tokenizer routes, such as those that count tokens, do not use the engine.
  std::vector<std::pair<std::string_view, Parse>> generation_routes;
  std::vector<std::pair<std::string_view, Tokenize>> tokenizer_routes;

  // Whether a request, on any path, comes from a client of this API. `head` may be incomplete.
  bool (*recognizes)(const HttpRequest& head);

  text::Json (*error_body)(const Status& failure, int http_status);

  // The bodies of /v1/models/NAME and /v1/models.
  text::Json (*model)(const coordinator::ClusterStatus& cluster, std::time_t started);
  text::Json (*model_list)(const text::Json& model);
};

std::span<const Api* const> Apis();

// The API whose formats the response to this request must use.
const Api& ApiOf(const HttpRequest& head);

}  // namespace caravan::http
