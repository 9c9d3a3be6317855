#include "proto/security/acceptor.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <string_view>
#include <utility>

namespace caravan::proto {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kHandshakeTimeout{30};
constexpr std::chrono::milliseconds kAcceptRetry{100};
constexpr int kDeadlineCheckMilliseconds = 1000;
constexpr unsigned char kTlsHandshake = 22;  // the first byte of every TLS connection

}  // namespace

StatusOr<std::unique_ptr<Acceptor>> Acceptor::Open(std::vector<Descriptor> listeners, Handler handler) {
  ASSIGN_OR_RETURN(Descriptor wakeup,
                   Descriptor::Adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an event"));
  return std::unique_ptr<Acceptor>(new Acceptor(std::move(listeners), std::move(handler), std::move(wakeup)));
}

Acceptor::Acceptor(std::vector<Descriptor> listeners, Handler handler, Descriptor wakeup)
    : listeners_(std::move(listeners)),
      handler_(std::move(handler)),
      wakeup_(std::move(wakeup)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Acceptor::MarkAuthenticated(int port) {
  const MutexLock lock(mutex_);
  authenticated_ports_.push_back(port);
  eventfd_write(wakeup_.get(), 1);
}

void Acceptor::Run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { eventfd_write(wakeup_.get(), 1); });
  std::vector<pollfd> watched;
  while (!stop.stop_requested()) {
    watched.clear();
    for (const PendingConnection& connection : pending_)
      watched.push_back({connection.socket.get(), connection.events});
    for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN});
    watched.push_back({wakeup_.get(), POLLIN});
    poll(watched.data(), watched.size(), pending_.empty() ? -1 : kDeadlineCheckMilliseconds);

    auto polled = watched.begin();
    for (auto connection = pending_.begin(); connection != pending_.end(); ++polled) {
      connection = polled->revents == 0 || OnReady(*connection) ? std::next(connection) : pending_.erase(connection);
    }
    eventfd_t ignored = 0;
    eventfd_read(wakeup_.get(), &ignored);
    {
      const MutexLock lock(mutex_);
      for (const int port : std::exchange(authenticated_ports_, {})) {
        pending_.remove_if([&](const PendingConnection& connection) {
          return connection.handed_over && connection.address.port == port;
        });
      }
    }
    while (!pending_.empty() && pending_.front().deadline < Clock::now()) Drop(pending_.begin());
    for (const Descriptor& listener : listeners_) {
      if ((polled++)->revents != 0) AcceptFrom(listener);
    }
  }
}

void Acceptor::AcceptFrom(const Descriptor& listener) {
  Descriptor socket = Accept(listener);
  if (!socket) {
    if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(kAcceptRetry);
    return;
  }
  Address address = PeerAddress(socket);
  pending_.push_back({std::move(socket), std::move(address), Clock::now() + kHandshakeTimeout, POLLIN});
  if (pending_.size() <= kMaxPending) return;
  // Drop the oldest connection of the host that has the most, so that a flood from one host evicts no other host's.
  std::map<std::string_view, int> counts;
  for (const PendingConnection& connection : pending_) ++counts[connection.address.host];
  Drop(std::ranges::max_element(pending_, {}, [&](const PendingConnection& one) { return counts[one.address.host]; }));
}

// Returns whether the connection is still open and pending.
bool Acceptor::OnReady(PendingConnection& connection) {
  if (!connection.handed_over) {
    unsigned char first = 0;
    const std::optional<size_t> count = BytesMoved(recv(connection.socket.get(), &first, 1, MSG_PEEK));
    if (count != 1U) return count.has_value();
    const bool tls = first == kTlsHandshake;
    const Address own = OwnAddress(connection.socket);
    Descriptor copy = connection.socket.Duplicate();
    const bool allowed = own.host.empty() ? !tls : tls || own.IsLoopback();  // a Unix socket never uses TLS
    if (!copy || !allowed) return false;
    connection.handed_over = true;
    connection.handshake = handler_(std::move(copy), tls);
    connection.events = POLLRDHUP;
    if (!connection.handshake) return true;
  }
  const std::optional<short> events = connection.handshake ? connection.handshake->Advance() : std::nullopt;
  connection.events = events.value_or(0);
  return events.has_value();
}

void Acceptor::Drop(std::list<PendingConnection>::iterator connection) {
  shutdown(connection->socket.get(), SHUT_RDWR);
  pending_.erase(connection);
}

}  // namespace caravan::proto
