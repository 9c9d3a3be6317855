#include "coordinator/http/plan_changes.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "coordinator/http/openai/openai_api.h"
#include "coordinator/http/request_fields.h"

namespace caravan::http {
namespace {

constexpr int kBadRequest = 400;
constexpr int kConflict = 409;

Status PlanIsFixed() { return Invalid("this cluster's plan cannot be changed"); }

// A well-formed change that the cluster cannot make is a conflict.
HttpResponse Outcome(const Status& status) {
  if (status.ok())
    return {.body = text::Serialize({{"state", coordinator::StateName(coordinator::ClusterState::kReady)}})};
  return OpenAiApi().ErrorResponse(status, absl::IsInvalidArgument(status) ? kBadRequest : kConflict);
}

}  // namespace

Status PlanChanges::Scale(const HttpRequest& request, const std::shared_ptr<HttpExchange>& reply) {
  if (!options_.on_scale) return PlanIsFixed();
  ASSIGN_OR_RETURN(const text::Json body, text::ParseBody(request.body));
  Fields fields(body);
  fields.Require({"node", "workers"});
  const std::string node = fields.String("node");
  int workers = 0;
  fields.ReadInteger("workers", workers, 0);
  RETURN_IF_ERROR(fields.status());
  return Start([this, node, workers] { return options_.on_scale(node, workers); }, reply);
}

Status PlanChanges::Drain(const HttpRequest& request, const std::shared_ptr<HttpExchange>& reply) {
  if (!options_.on_drain) return PlanIsFixed();
  ASSIGN_OR_RETURN(const text::Json body, text::ParseBody(request.body));
  Fields fields(body);
  fields.Require({"node"});
  const std::string node = fields.String("node");
  RETURN_IF_ERROR(fields.status());
  return Start([this, node] { return options_.on_drain(node); }, reply);
}

Status PlanChanges::Start(std::function<Status()> change, const std::shared_ptr<HttpExchange>& reply) {
  const MutexLock lock(mutex_);
  if (finished_) return Error(StatusCode::kUnavailable, "the cluster is stopping");
  if (std::exchange(changing_, true)) {
    reply->Respond(Outcome(Error(StatusCode::kAborted, "another change is in progress; `caravan status` shows it")));
    return OkStatus();
  }
  // Assigning joins the previous thread. That cannot deadlock, since `changing_` shows that it is done with the mutex.
  thread_ = std::jthread([this, change = std::move(change), reply] {
    const Status status = change();
    {
      const MutexLock done(mutex_);
      changing_ = false;
    }
    reply->Respond(Outcome(status));
  });
  return OkStatus();
}

void PlanChanges::Finish() {
  std::jthread last;  // declared first, so that it is joined after the mutex is released
  const MutexLock lock(mutex_);
  finished_ = true;
  last = std::move(thread_);
}

}  // namespace caravan::http
