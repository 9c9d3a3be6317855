// A transport that nobody polls for a few seconds seems dead to its peers, and planning for a large model and cluster
// can take that long. This wrapper polls the transport on another thread while the launcher plans.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/members/launcher.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

// Use it in place of the launcher, and its Next in place of the transport's. Both must outlive it. Not thread-safe.
class KeepAliveLauncher final : public Launcher {
 public:
  KeepAliveLauncher(Launcher* launcher, proto::Transport& transport) : launcher_(launcher), transport_(transport) {}

  // Returns this wrapper, or null if it wraps no launcher.
  Launcher* get() { return launcher_ == nullptr ? nullptr : this; }

  // Returns the events that came during planning first. A Transport::Wake during planning is lost.
  std::optional<proto::Transport::Event> Next(std::chrono::steady_clock::time_point deadline);

  StatusOr<plan::Plan> PlanFor(const NodeInventory& inventory, const plan::Plan* current,
                               const LinkSpeed* links) override;
  Status Start(const config::NodeConfig& node, int index) override { return launcher_->Start(node, index); }
  void Kill(const std::string& node, int index) override { launcher_->Kill(node, index); }
  std::vector<ExitNotice> TakeExits() override { return launcher_->TakeExits(); }

 private:
  Launcher* const launcher_;
  proto::Transport& transport_;
  std::deque<proto::Transport::Event> postponed_;
};

}  // namespace caravan::coordinator
