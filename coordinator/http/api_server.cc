#include "coordinator/http/api_server.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <ctime>
#include <utility>

#include "coordinator/http/access.h"
#include "coordinator/http/http_server.h"
#include "coordinator/http/openai_reply.h"
#include "coordinator/http/openai_request.h"
#include "coordinator/text/tokenize_request.h"

namespace caravan {

class Routes final : public HttpHandler {
 public:
  using Reply = const std::shared_ptr<Exchange>&;

  explicit Routes(ApiOptions options) : options_(std::move(options)) {}

  void Attach(Engine& engine, const TextModel& text) {
    engine_ = &engine;
    text_ = &text;
    attached_ = true;
  }

  std::optional<HttpResponse> Screen(const HttpRequest& head) const override {
    if (options_.api_key.empty()) {
      if (const Status status = CheckNotFromForeignPage(head); !status.ok()) return Refuse(head, 403, Message(status));
    }
    const Route* route = Find(head.path);
    if (!route) {
      const char* remedy = head.path.starts_with("/v1/") ? "generate with /v1/chat/completions or /v1/completions"
                                                         : "OpenAI's clients need a base URL ending in /v1";
      return Refuse(head, 404, fmt::format("no route {}; {}", head.path, remedy));
    }
    if (head.method != route->method) {
      HttpResponse refusal =
          Refuse(head, 405, fmt::format("{} takes {}, not {}", head.path, route->method, head.method));
      refusal.headers.emplace_back("Allow", route->method);
      return refusal;
    }
    if (route->access == Access::kOwner && !Carries(head, options_.admin_token)) {
      return Refuse(head, 403, "this needs the cluster's credentials; run `caravan down` as the user who started it");
    }
    if (route->access == Access::kKey && !options_.api_key.empty() && !Carries(head, options_.api_key)) {
      return Refuse(head, 401,
                    "the API key is missing or wrong; send it as `Authorization: Bearer KEY`, or set CARAVAN_API_KEY");
    }
    return std::nullopt;
  }

  void Handle(const HttpRequest& request, Reply reply) const override {
    const Route& route = *Find(request.path);
    const Status status = attached_ || route.needs == Needs::kNothing
                              ? (this->*route.answer)(request, reply)
                              : Error(StatusCode::kUnavailable, "the cluster is starting: {}", Cluster().detail);
    if (!status.ok()) reply->Respond(OpenAiError(status));
  }

  HttpResponse Refuse(const HttpRequest& /*head*/, int status, std::string_view message) const override {
    return OpenAiError(Invalid("{}", message), status);
  }

 private:
  enum class Access { kAnyone, kKey, kOwner };
  enum class Needs { kNothing, kModel };

  struct Route {
    std::string_view method;
    std::string_view path;  // one that ends in a slash is a prefix
    Access access;
    Status (Routes::*answer)(const HttpRequest&, Reply) const;
    Needs needs = Needs::kModel;
  };

  static const Route* Find(std::string_view path) {
    static constexpr std::array kRoutes = {
        Route{"GET", "/health", Access::kAnyone, &Routes::Health, Needs::kNothing},
        Route{"GET", "/status", Access::kKey, &Routes::Describe, Needs::kNothing},
        Route{"POST", "/shutdown", Access::kOwner, &Routes::ShutDown, Needs::kNothing},
        Route{"GET", "/v1/models", Access::kKey, &Routes::ListModels},
        Route{"GET", "/v1/models/", Access::kKey, &Routes::GetModel},
        Route{"POST", "/v1/completions", Access::kKey, &Routes::Complete<TranslateCompletion>},
        Route{"POST", "/v1/chat/completions", Access::kKey, &Routes::Complete<TranslateChatCompletion>},
        Route{"POST", "/tokenize", Access::kKey, &Routes::Convert<AnswerTokenize>},
        Route{"POST", "/detokenize", Access::kKey, &Routes::Convert<AnswerDetokenize>},
    };
    const auto found = std::ranges::find_if(kRoutes, [path](const Route& route) {
      return route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path;
    });
    return found == kRoutes.end() ? nullptr : &*found;
  }

  static Status Answer(Reply reply, const Json& body, int status = 200) {
    reply->Respond({.status = status, .body = Serialize(body)});
    return OkStatus();
  }

  ClusterStatus Cluster() const { return attached_ ? engine_->Describe() : options_.describe_start(); }

  Status Health(const HttpRequest& /*request*/, Reply reply) const {
    const ClusterStatus cluster = Cluster();
    return Answer(reply, {{"state", StateName(cluster.state)}, {"loaded", cluster.loaded}},
                  cluster.state == ClusterState::kReady ? 200 : 503);
  }

  Status Describe(const HttpRequest& /*request*/, Reply reply) const { return Answer(reply, StatusJson(Cluster())); }

  Status ShutDown(const HttpRequest& /*request*/, Reply reply) const {
    RETURN_IF_ERROR(Answer(reply, {{"state", StateName(ClusterState::kStopping)}}, 202));
    if (options_.on_shutdown) options_.on_shutdown();
    return OkStatus();
  }

  Json ModelJson() const {
    const ClusterStatus cluster = Cluster();
    return {{"id", cluster.model},
            {"object", "model"},
            {"created", started_},
            {"owned_by", "caravan"},
            {"max_model_len", cluster.plan.context}};
  }

  Status ListModels(const HttpRequest& /*request*/, Reply reply) const {
    return Answer(reply, {{"object", "list"}, {"data", Json::array({ModelJson()})}});
  }

  Status GetModel(const HttpRequest& /*request*/, Reply reply) const { return Answer(reply, ModelJson()); }

  template <auto translate>
  Status Complete(const HttpRequest& request, Reply reply) const {
    ASSIGN_OR_RETURN(const Json body, ParseBody(request.body));
    ASSIGN_OR_RETURN(Translation translation, translate(body, *text_, Cluster()));
    Generate(*engine_, *text_, std::move(translation), reply, options_.keep_alive);
    return OkStatus();
  }

  template <auto convert>
  Status Convert(const HttpRequest& request, Reply reply) const {
    ASSIGN_OR_RETURN(const Json body, ParseBody(request.body));
    ASSIGN_OR_RETURN(const Json answer, convert(*text_, body));
    return Answer(reply, answer);
  }

  std::atomic<bool> attached_ = false;  // publishes the next two
  Engine* engine_ = nullptr;
  const TextModel* text_ = nullptr;
  ApiOptions options_;
  std::time_t started_ = std::time(nullptr);
};

StatusOr<std::unique_ptr<ApiServer>> ApiServer::Bind(const std::string& host, int port) {
  ASSIGN_OR_RETURN(std::unique_ptr<HttpServer> http, HttpServer::Bind(host, port));
  return std::unique_ptr<ApiServer>(new ApiServer(std::move(http)));
}

ApiServer::ApiServer(std::unique_ptr<HttpServer> http) : http_(std::move(http)) {}
ApiServer::~ApiServer() = default;

int ApiServer::port() const { return http_->port(); }
std::string ApiServer::url() const { return http_->url(); }

void ApiServer::Serve(ApiOptions options) {
  const HttpLimits limits = options.limits;
  auto routes = std::make_unique<Routes>(std::move(options));
  routes_ = routes.get();
  http_->Serve(std::move(routes), limits);
}

void ApiServer::Attach(Engine& engine, const TextModel& text) { routes_->Attach(engine, text); }

void ApiServer::Stop() { http_->Stop(); }

}  // namespace caravan
