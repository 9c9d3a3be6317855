#include "proto/security/gate.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <string_view>
#include <utility>

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience{30};
constexpr std::chrono::milliseconds kAcceptRetry{100};
constexpr int kDeadlineCheckMilliseconds = 1000;
constexpr unsigned char kTlsHandshake = 22;  // the first byte of every TLS connection

}  // namespace

StatusOr<std::unique_ptr<Gate>> Gate::Open(std::vector<Descriptor> listeners, Receiver receiver) {
  ASSIGN_OR_RETURN(Descriptor alarm,
                   Descriptor::Adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an event"));
  return std::unique_ptr<Gate>(new Gate(std::move(listeners), std::move(receiver), std::move(alarm)));
}

Gate::Gate(std::vector<Descriptor> listeners, Receiver receiver, Descriptor alarm)
    : listeners_(std::move(listeners)),
      receiver_(std::move(receiver)),
      alarm_(std::move(alarm)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Gate::Admit(int port) {
  const std::lock_guard lock(mutex_);
  admitted_.push_back(port);
  eventfd_write(alarm_.get(), 1);
}

void Gate::Run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { eventfd_write(alarm_.get(), 1); });
  std::vector<pollfd> watched;
  while (!stop.stop_requested()) {
    watched.clear();
    for (const Stranger& stranger : strangers_) watched.push_back({stranger.socket.get(), stranger.events});
    for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN});
    watched.push_back({alarm_.get(), POLLIN});
    poll(watched.data(), watched.size(), strangers_.empty() ? -1 : kDeadlineCheckMilliseconds);

    auto polled = watched.begin();
    for (auto stranger = strangers_.begin(); stranger != strangers_.end(); ++polled) {
      stranger = polled->revents == 0 || Serve(*stranger) ? std::next(stranger) : strangers_.erase(stranger);
    }
    eventfd_t ignored = 0;
    eventfd_read(alarm_.get(), &ignored);
    {
      const std::lock_guard lock(mutex_);
      for (const int port : std::exchange(admitted_, {})) {
        strangers_.remove_if(
            [&](const Stranger& stranger) { return stranger.received && stranger.address.port == port; });
      }
    }
    while (!strangers_.empty() && strangers_.front().deadline < Clock::now()) Expel(strangers_.begin());
    for (const Descriptor& listener : listeners_) {
      if ((polled++)->revents != 0) AcceptFrom(listener);
    }
  }
}

void Gate::AcceptFrom(const Descriptor& listener) {
  Descriptor socket = Accept(listener);
  if (!socket) {
    if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(kAcceptRetry);
    return;
  }
  Address address = PeerAddress(socket);
  strangers_.push_back({std::move(socket), std::move(address), Clock::now() + kPatience, POLLIN});
  if (strangers_.size() <= kMostStrangers) return;
  // The oldest of the host that has the most, so that a flood from one host pushes out no other's.
  std::map<std::string_view, int> counts;
  for (const Stranger& stranger : strangers_) ++counts[stranger.address.host];
  Expel(std::ranges::max_element(strangers_, {}, [&](const Stranger& one) { return counts[one.address.host]; }));
}

// Whether it is still a stranger, and still there.
bool Gate::Serve(Stranger& stranger) {
  if (!stranger.received) {
    unsigned char first = 0;
    const std::optional<size_t> count = BytesMoved(recv(stranger.socket.get(), &first, 1, MSG_PEEK));
    if (count != 1U) return count.has_value();
    const bool tls = first == kTlsHandshake;
    const Address own = OwnAddress(stranger.socket);
    Descriptor copy = stranger.socket.Duplicate();
    const bool fitting = own.host.empty() ? !tls : tls || own.IsLoopback();  // a local socket has no use for TLS
    if (!copy || !fitting) return false;
    stranger.received = true;
    stranger.visit = receiver_(std::move(copy), tls);
    stranger.events = POLLRDHUP;
    if (!stranger.visit) return true;
  }
  const std::optional<short> events = stranger.visit ? stranger.visit->Advance() : std::nullopt;
  stranger.events = events.value_or(0);
  return events.has_value();
}

void Gate::Expel(std::list<Stranger>::iterator stranger) {
  shutdown(stranger->socket.get(), SHUT_RDWR);
  strangers_.erase(stranger);
}

}  // namespace caravan
