#include "proto/security/ticket.h"

#include <chrono>
#include <fstream>
#include <utility>

namespace caravan {
namespace {

constexpr size_t kTimeDigits = kTicketBytes - Secret::kDigits;

// Both ends are on one machine, whose steady clock is never set. Times sort as text.
std::string Now() {
  return fmt::format("{:0{}}", std::chrono::steady_clock::now().time_since_epoch().count(), kTimeDigits);
}

// That clock starts again with the machine, while credentials may last.
std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

Secret Proof(const Secret& secret, std::string_view door, std::string_view time) {
  static const std::string boot = BootId();
  return secret.Sign(fmt::format("ticket {} {} {}", boot, time, door));
}

}  // namespace

std::string MakeTicket(const Secret& secret, std::string_view door) {
  const std::string time = Now();
  return time + Proof(secret, door, time).text();
}

Secret AnswerTo(const Secret& secret, std::string_view ticket) { return secret.Sign(fmt::format("answer {}", ticket)); }

Door::Door(Secret secret, std::string name) : secret_(std::move(secret)), name_(std::move(name)), opened_(Now()) {}

Status Door::Check(std::string_view ticket) const {
  const std::string_view time = ticket.substr(0, kTimeDigits);
  if (!Proof(secret_, name_, time).Matches(ticket.substr(time.size()))) {
    return Error(StatusCode::kUnauthenticated, "the credentials are not this cluster's");
  }
  return time < opened_ ? Error(StatusCode::kUnavailable, "the port has only just opened") : OkStatus();
}

}  // namespace caravan
