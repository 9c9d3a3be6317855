#include "worker/membership.h"

#include <chrono>
#include <thread>

#include "base/log.h"

namespace caravan::worker {
namespace {

using Clock = std::chrono::steady_clock;

// After this long, an external worker logs again what it is waiting for, and any other worker gives up.
constexpr std::chrono::seconds kJoinTimeout{60};
constexpr std::chrono::milliseconds kJoinRetry{200};
constexpr std::chrono::seconds kPortReleaseTimeout{10};

// One attempt to join. Every failure that a retry might fix has the code kUnavailable.
class JoinAttempt {
 public:
  JoinAttempt(const WorkerOptions& options, bool ports_may_clear, const std::function<Status()>& check)
      : options_(options), ports_may_clear_(ports_may_clear), check_(check) {}

  StatusOr<Membership> Run() const {
    const StatusOr<proto::Credentials> found = Find();
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    // Without credentials, dial with random ones anyway. The error then tells a coordinator that has not started yet
    // from one of another cluster.
    const proto::Credentials credentials = found.ok() ? *found : proto::Credentials::Generate();
    StatusOr<Membership> membership = Dial(credentials);
    if (!absl::IsUnauthenticated(membership.status()) || options_.given_credentials) return membership;

    const StatusOr<proto::Credentials> latest = Find();
    if (!latest.ok()) return Status(StatusCode::kUnauthenticated, latest.status().message());
    if (!latest->secret().Matches(credentials.secret().text())) {
      return Error(StatusCode::kUnavailable, "its credentials have just changed");
    }
    return Error(StatusCode::kUnauthenticated,
                 "the credentials in {} are another cluster's; pass this one's folder as --credentials",
                 options_.credentials.string());
  }

 private:
  StatusOr<proto::Credentials> Find() const {
    if (options_.given_credentials) return *options_.given_credentials;
    return proto::Credentials::Find(options_.credentials, options_.join);
  }

  StatusOr<proto::ListenOptions> Where() const {
    proto::ListenOptions where(options_.address, options_.ports.first);
    where.last_port = options_.ports.last;
    where.advertised = options_.address;
    if (!options_.address.empty()) return where;
    const StatusOr<std::string> route = RouteTo(options_.join.host);
    if (!route.ok()) return Status(StatusCode::kUnavailable, route.status().message());
    where.address.host = *route;
    return where;
  }

  Status CannotListen(const Status& status) const {
    return {ports_may_clear_ ? StatusCode::kUnavailable : StatusCode::kFailedPrecondition, status.message()};
  }

  StatusOr<Membership> Dial(const proto::Credentials& credentials) const {
    ASSIGN_OR_RETURN(const proto::ListenOptions where, Where());
    StatusOr<std::unique_ptr<proto::Transport>> transport = proto::Transport::Listen(where, credentials);
    if (!transport.ok()) return CannotListen(transport.status());
    Membership membership{*std::move(transport)};
    ASSIGN_OR_RETURN(membership.coordinator, membership.transport->Dial(options_.join));
    RETURN_IF_ERROR(AwaitAnswer(membership));
    StatusOr<std::unique_ptr<GroupPort>> port = GroupPort::Open(where, credentials);
    if (!port.ok()) return CannotListen(port.status());
    membership.port = *std::move(port);
    return membership;
  }

  Status AwaitAnswer(const Membership& membership) const {
    for (const Clock::time_point deadline = Clock::now() + kJoinTimeout; Clock::now() < deadline;) {
      RETURN_IF_ERROR(check_());
      const std::optional<proto::Transport::Event> event = membership.transport->Next(Clock::now() + kJoinRetry);
      if (!event || event->connection != membership.coordinator) continue;
      const auto* closed = std::get_if<proto::Transport::Closed>(&event->what);
      return closed != nullptr ? closed->reason : OkStatus();
    }
    return Error(StatusCode::kUnavailable, "no cluster answers there");
  }

  const WorkerOptions& options_;
  const bool ports_may_clear_;
  const std::function<Status()>& check_;
};

}  // namespace

StatusOr<std::shared_ptr<Membership>> Join(const WorkerOptions& options,
                                           const std::optional<std::weak_ptr<Membership>>& last,
                                           const std::function<Status()>& check) {
  const Clock::time_point start = Clock::now();
  Clock::time_point ports_held = start;
  for (Clock::time_point reminder = start;;) {
    if (last && !last->expired()) ports_held = Clock::now();
    const bool ports_may_clear = last && Clock::now() < ports_held + kPortReleaseTimeout;
    StatusOr<Membership> membership = JoinAttempt(options, ports_may_clear, check).Run();
    if (membership.ok()) return std::make_shared<Membership>(*std::move(membership));

    // Weights take long to load, so a worker that has joined before also waits for wrong credentials to be fixed
    // instead of exiting.
    const Status& why = membership.status();
    if (!absl::IsUnavailable(why) && !(last && absl::IsUnauthenticated(why))) return why;
    if (!options.external && Clock::now() >= start + kJoinTimeout) {
      return Error(StatusCode::kUnavailable, "{} after {} s; check that this node can reach cluster_listen",
                   Message(why), kJoinTimeout.count());
    }
    if (Clock::now() >= reminder) {
      Log(LogLevel::kInfo, "waiting for a coordinator at {}: {}", options.join.ToString(), Message(why));
      reminder = Clock::now() + kJoinTimeout;
    }
    RETURN_IF_ERROR(check());
    std::this_thread::sleep_for(kJoinRetry);
  }
}

}  // namespace caravan::worker
