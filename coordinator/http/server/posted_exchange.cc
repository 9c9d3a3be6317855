#include "coordinator/http/server/posted_exchange.h"

#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>

#include <utility>

#include "coordinator/http/server/connection.h"

namespace caravan::http {
namespace {

namespace asio = boost::asio;
using Task = std::function<void()>;

class StrandExchange final : public PostedExchange, public std::enable_shared_from_this<StrandExchange> {
 public:
  StrandExchange(ServerState& server, std::weak_ptr<Responder> responder)
      : server_(server), strand_(server.reply_threads.get_executor()), responder_(std::move(responder)) {}

  void Respond(HttpResponse response) override {
    OnIoThread([response = std::move(response)](Responder& to) mutable { to.Respond(std::move(response)); });
  }
  void StartEvents(std::chrono::milliseconds keep_alive, Task on_keep_alive) override {
    OnIoThread([=](Responder& to) { to.StartEvents(keep_alive, on_keep_alive); });
  }
  void SendEvents(std::string events) override {
    OnIoThread([events = std::move(events)](Responder& to) mutable { to.SendEvents(std::move(events)); });
  }
  void EndEvents() override { OnIoThread(&Responder::EndEvents); }

  void Post(Task task) override { asio::post(strand_, std::move(task)); }
  void PostLong(Task task) override { asio::post(server_.long_threads, std::move(task)); }

  void OnDisconnect(Task task) override {
    Post([self = shared_from_this(), task = std::move(task)] {
      self->on_disconnect_ = task;
      if (self->disconnected_) task();
    });
  }

  void NotifyDisconnect() override {
    Post([self = shared_from_this()] {
      self->disconnected_ = true;
      if (self->on_disconnect_) self->on_disconnect_();
    });
  }

 private:
  void OnIoThread(std::function<void(Responder&)> action) {
    asio::post(server_.io, Task([weak = responder_, action = std::move(action)] {
                 if (const auto responder = weak.lock()) action(*responder);
               }));
  }

  ServerState& server_;
  asio::strand<asio::thread_pool::executor_type> strand_;
  std::weak_ptr<Responder> responder_;
  bool disconnected_ = false;  // this and the next member are used only on `strand_`
  Task on_disconnect_;
};

}  // namespace

std::shared_ptr<PostedExchange> PostedExchange::Make(ServerState& server, std::weak_ptr<Responder> responder) {
  return std::make_shared<StrandExchange>(server, std::move(responder));
}

}  // namespace caravan::http
