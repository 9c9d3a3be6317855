#include "proto/security/ticket.h"

#include <chrono>
#include <fstream>
#include <utility>

namespace caravan::proto {
namespace {

constexpr size_t kTimeDigits = kTicketBytes - Secret::kDigits;

// Both ends are on one machine, so they share a monotonic clock. Zero padding lets times be compared as text.
std::string Now() {
  return fmt::format("{:0{}}", std::chrono::steady_clock::now().time_since_epoch().count(), kTimeDigits);
}

// The monotonic clock restarts at a reboot while credentials may survive one, so tickets also cover the boot id.
std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

Secret Proof(const Secret& secret, std::string_view endpoint, std::string_view time) {
  static const std::string boot = BootId();
  return secret.Sign(fmt::format("ticket {} {} {}", boot, time, endpoint));
}

}  // namespace

std::string MakeTicket(const Secret& secret, std::string_view endpoint) {
  const std::string time = Now();
  return time + Proof(secret, endpoint, time).text();
}

Secret ReplyToTicket(const Secret& secret, std::string_view ticket) {
  return secret.Sign(fmt::format("answer {}", ticket));
}

TicketVerifier::TicketVerifier(Secret secret, std::string endpoint)
    : secret_(std::move(secret)), endpoint_(std::move(endpoint)), created_at_(Now()) {}

Status TicketVerifier::Check(std::string_view ticket) const {
  const std::string_view time = ticket.substr(0, kTimeDigits);
  if (!Proof(secret_, endpoint_, time).Matches(ticket.substr(time.size()))) {
    return Error(StatusCode::kUnauthenticated, "the credentials are not this cluster's");
  }
  return time < created_at_ ? Error(StatusCode::kUnavailable, "the port has only just opened") : OkStatus();
}

}  // namespace caravan::proto
