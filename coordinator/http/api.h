// What the server needs to know of a vendor's API. To add one, describe it so and list it in api.cc.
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

namespace caravan {

struct Api {
  // Both tokenize, so they may take long. A wrong request is kInvalidArgument. No result may outlive `text`.
  using Translate = StatusOr<Translation> (*)(const Json& body, const TextModel& text, const ClusterStatus& cluster);
  using Convert = StatusOr<Json> (*)(const TextModel& text, const Json& body);

  // The HTTP status follows from the code of `failure`, unless it is given.
  HttpResponse Refusal(const Status& failure, std::optional<int> http_status = std::nullopt) const;

  // The paths that take a POST: those that generate, and those that answer without the engine.
  std::vector<std::pair<std::string_view, Translate>> generations;
  std::vector<std::pair<std::string_view, Convert>> conversions;

  // Whether one of its clients has sent this, on any path. `head` may be incomplete.
  bool (*recognizes)(const HttpRequest& head);

  Json (*error_body)(const Status& failure, int http_status);

  // The bodies of /v1/models/NAME and /v1/models.
  Json (*model)(const ClusterStatus& cluster, std::time_t started);
  Json (*model_list)(const Json& model);
};

std::span<const Api* const> Apis();

// The one in whose shape to answer.
const Api& ApiOf(const HttpRequest& head);

}  // namespace caravan
