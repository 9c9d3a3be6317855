#include "coordinator/http/api_server.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <set>
#include <utility>

#include "coordinator/http/access.h"
#include "coordinator/http/api.h"
#include "coordinator/http/plan_changes.h"
#include "coordinator/http/server/http_server.h"
#include "coordinator/monitor/monitor.h"
#include "coordinator/monitor/page.h"
#include "coordinator/text/tokenize_request.h"

namespace caravan::http {
namespace {

bool HasBody(const HttpRequest& head) {
  return head.Header("content-length").find_first_not_of('0') != std::string_view::npos ||
         !head.Header("transfer-encoding").empty();
}

std::string RemedyForPath(std::string_view path) {
  if (path.starts_with("/v1/v1/")) return "Anthropic's clients need a base URL without /v1";
  if (path.starts_with("/v1/responses/")) return "Caravan stores no responses";
  if (!path.starts_with("/v1/")) return "OpenAI's clients need a base URL ending in /v1";
  std::set<std::string_view> paths;
  for (const Api* api : Apis()) {
    for (const auto& generation : api->generation_routes) paths.insert(generation.first);
  }
  return fmt::format("generate with {}", fmt::join(paths, ", "));
}

}  // namespace

class Routes final : public HttpHandler {
 public:
  using Reply = const std::shared_ptr<HttpExchange>&;

  explicit Routes(ApiOptions options) : options_(std::move(options)) {}

  void Attach(coordinator::Engine& engine, const text::TextModel& text) {
    engine_ = &engine;
    text_ = &text;
    attached_ = true;
  }

  void StopAdmitting() { stopping_ = true; }
  void FinishChanges() { changes_.Finish(); }

  std::optional<HttpResponse> CheckHeaders(const HttpRequest& head) const override {
    if (options_.api_key.empty()) {
      const Status status = CheckHostAndOrigin(head, options_.allowed_hosts);
      if (!status.ok()) return ErrorResponse(head, 403, Message(status));
    }
    const Route* route = Find(head.path);
    if (!route) return ErrorResponse(head, 404, fmt::format("no route {}; {}", head.path, RemedyForPath(head.path)));
    if (head.method != route->method) {
      HttpResponse refusal =
          ErrorResponse(head, 405, fmt::format("{} takes {}, not {}", head.path, route->method, head.method));
      refusal.headers.emplace_back("Allow", route->method);
      return refusal;
    }
    if (route->access == Access::kAdmin && !HasSecret(head, options_.admin_token)) {
      return ErrorResponse(head, 403,
                           "this needs the cluster's credentials; run it as the user who started the cluster, or give "
                           "--credentials the folder that has its admin.secret");
    }
    if (route->access == Access::kKey && !options_.api_key.empty() && !HasSecret(head, options_.api_key)) {
      return ErrorResponse(
          head, 401,
          "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`, "
          "or set CARAVAN_API_KEY");
    }
    // Otherwise clients without a key could use up the memory that is allowed for request bodies.
    if (route->access == Access::kAnyone && HasBody(head))
      return ErrorResponse(head, 400, head.path + " takes no body");
    if (stopping_ && route->method == "POST" && route->needs == Needs::kModel) {
      return ErrorResponse(head, 503, "the cluster is stopping");
    }
    return std::nullopt;
  }

  void Handle(const HttpRequest& request, Reply reply) const override {
    const Route& route = *Find(request.path);
    const Status status = attached_ || route.needs == Needs::kNothing
                              ? route.answer(*this, request, reply)
                              : Error(StatusCode::kUnavailable, "the cluster is starting: {}", Cluster().detail);
    if (!status.ok()) reply->Respond(ApiOf(request).ErrorResponse(status));
  }

  HttpResponse ErrorResponse(const HttpRequest& head, int status, std::string_view message) const override {
    return ApiOf(head).ErrorResponse(Invalid("{}", message), status);
  }

 private:
  enum class Access { kAnyone, kKey, kAdmin };
  enum class Needs { kNothing, kModel };

  using Handler = std::function<Status(const Routes&, const HttpRequest&, Reply)>;

  struct Route {
    std::string_view method;
    std::string_view path;  // a final `*` matches any suffix
    Access access;
    Handler answer;
    Needs needs = Needs::kModel;
  };

  static std::vector<Route> ListRoutes() {
    std::vector<Route> routes = {
        {"GET", "/", Access::kAnyone, &Routes::Page, Needs::kNothing},
        {"GET", "/health", Access::kAnyone, &Routes::Health, Needs::kNothing},
        {"GET", "/status", Access::kKey, &Routes::Describe, Needs::kNothing},
        {"GET", "/metrics", Access::kKey, &Routes::Metrics, Needs::kNothing},
        {"POST", "/shutdown", Access::kAdmin, &Routes::ShutDown, Needs::kNothing},
        {"POST", "/scale", Access::kAdmin, &Routes::Scale},
        {"POST", "/drain", Access::kAdmin, &Routes::Drain},
        {"GET", "/v1/models", Access::kKey, &Routes::ListModels},
        {"GET", "/v1/models/*", Access::kKey, &Routes::GetModel},
        {"POST", "/tokenize", Access::kKey, TokenizerHandler(text::AnswerTokenize)},
        {"POST", "/detokenize", Access::kKey, TokenizerHandler(text::AnswerDetokenize)},
    };
    for (const Api* api : Apis()) {
      for (const auto& [path, parse] : api->generation_routes)
        routes.push_back({"POST", path, Access::kKey, GenerationHandler(parse)});
      for (const auto& [path, tokenize] : api->tokenizer_routes)
        routes.push_back({"POST", path, Access::kKey, TokenizerHandler(tokenize)});
    }
    return routes;
  }

  const Route* Find(std::string_view path) const {
    const auto found = std::ranges::find_if(routes_, [path](const Route& route) {
      return route.path.ends_with('*') ? path.starts_with(route.path.substr(0, route.path.size() - 1))
                                       : path == route.path;
    });
    return found == routes_.end() ? nullptr : &*found;
  }

  static Status Answer(Reply reply, const text::Json& body, int status = 200) {
    reply->Respond({.status = status, .body = text::Serialize(body)});
    return OkStatus();
  }

  coordinator::ClusterStatus Cluster() const {
    coordinator::ClusterStatus cluster = attached_ ? engine_->Describe() : options_.describe_start();
    if (stopping_) cluster.state = coordinator::ClusterState::kStopping;
    return cluster;
  }

  Status Page(const HttpRequest& /*request*/, Reply reply) const {
    const monitor::WebPage& page = monitor::ClusterPage();
    reply->Respond({.body = page.html, .content_type = page.content_type, .headers = page.headers});
    return OkStatus();
  }

  Status Metrics(const HttpRequest& /*request*/, Reply reply) const {
    reply->Respond({.body = monitor_.Metrics(Cluster()), .content_type = std::string(monitor::kMetricsContentType)});
    return OkStatus();
  }

  Status Health(const HttpRequest& /*request*/, Reply reply) const {
    const coordinator::ClusterStatus cluster = Cluster();
    return Answer(reply, {{"state", coordinator::StateName(cluster.state)}, {"loaded", cluster.loaded}},
                  cluster.state == coordinator::ClusterState::kReady ? 200 : 503);
  }

  Status Describe(const HttpRequest& /*request*/, Reply reply) const {
    return Answer(reply, monitor_.Describe(Cluster()));
  }

  Status ShutDown(const HttpRequest& /*request*/, Reply reply) const {
    RETURN_IF_ERROR(Answer(reply, {{"state", coordinator::StateName(coordinator::ClusterState::kStopping)}}, 202));
    if (options_.on_shutdown) options_.on_shutdown();
    return OkStatus();
  }

  Status Scale(const HttpRequest& request, Reply reply) const { return changes_.Scale(request, reply); }
  Status Drain(const HttpRequest& request, Reply reply) const { return changes_.Drain(request, reply); }

  Status ListModels(const HttpRequest& request, Reply reply) const {
    const Api& api = ApiOf(request);
    return Answer(reply, api.model_list(api.model(Cluster(), started_)));
  }

  Status GetModel(const HttpRequest& request, Reply reply) const {
    return Answer(reply, ApiOf(request).model(Cluster(), started_));
  }

  static Handler GenerationHandler(Api::Parse parse) {
    return [parse](const Routes& routes, const HttpRequest& request, Reply reply) {
      return routes.Complete(parse, request, reply);
    };
  }

  Status Complete(Api::Parse parse, const HttpRequest& request, Reply reply) const {
    std::unique_ptr<monitor::RequestRecord> record = monitor_.Record(request.path);
    const StatusOr<text::Json> body = text::ParseBody(request.body);
    StatusOr<ParsedRequest> parsed = body.ok() ? parse(*body, *text_, Cluster()) : body.status();
    if (!parsed.ok()) {
      record->Fail(parsed.status());
      return parsed.status();
    }
    Generate(*engine_, *text_, *std::move(parsed), std::move(record), reply, options_.keep_alive);
    return OkStatus();
  }

  static Handler TokenizerHandler(Api::Tokenize tokenize) {
    return [tokenize](const Routes& routes, const HttpRequest& request, Reply reply) -> Status {
      ASSIGN_OR_RETURN(const text::Json body, text::ParseBody(request.body));
      ASSIGN_OR_RETURN(const text::Json answer, tokenize(*routes.text_, body));
      return Answer(reply, answer);
    };
  }

  const std::vector<Route> routes_ = ListRoutes();
  std::atomic<bool> attached_ = false;  // set after `engine_` and `text_`, which may be read once it is true
  coordinator::Engine* engine_ = nullptr;
  const text::TextModel* text_ = nullptr;
  std::atomic<bool> stopping_ = false;
  ApiOptions options_;
  mutable PlanChanges changes_{options_};
  monitor::Monitor monitor_;
  std::time_t started_ = std::time(nullptr);
};

StatusOr<std::unique_ptr<ApiServer>> ApiServer::Bind(const std::string& host, int port) {
  ASSIGN_OR_RETURN(std::unique_ptr<HttpServer> http, HttpServer::Bind(host, port));
  return std::unique_ptr<ApiServer>(new ApiServer(std::move(http)));
}

ApiServer::ApiServer(std::unique_ptr<HttpServer> http) : http_(std::move(http)) {}
ApiServer::~ApiServer() { Stop(); }

Status ApiServer::UseTls(const TlsFiles& files) { return http_->UseTls(files.certificate, files.key); }

int ApiServer::port() const { return http_->port(); }
std::string ApiServer::url() const { return http_->url(); }

void ApiServer::Serve(ApiOptions options) {
  const HttpLimits limits = options.limits;
  auto routes = std::make_unique<Routes>(std::move(options));
  routes_ = routes.get();
  http_->Serve(std::move(routes), limits);
}

void ApiServer::Attach(coordinator::Engine& engine, const text::TextModel& text) { routes_->Attach(engine, text); }

void ApiServer::StopAdmitting() {
  if (routes_ != nullptr) routes_->StopAdmitting();
}

bool ApiServer::WaitUntilIdle(std::chrono::milliseconds timeout) { return http_->WaitUntilIdle(timeout); }

void ApiServer::Stop() {
  if (routes_ != nullptr) routes_->FinishChanges();
  http_->Stop();
}

}  // namespace caravan::http
