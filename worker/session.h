// A worker's dealings with one coordinator, on the thread that serves the network.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>
#include <variant>
#include <vector>

#include "worker/membership.h"
#include "worker/nccl/offers.h"
#include "worker/stage_holder.h"

namespace caravan {

class Session {
 public:
  // How it ends. A Dismissal with an error also stands for a coordinator that broke the protocol.
  using End = std::variant<Dismissal, Relocation, Transport::Closed>;

  // Says hello. `holder` must outlive the session.
  Session(std::shared_ptr<Membership> membership, StageHolder& holder, Hello hello);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Sends a heartbeat, and handles events until the next is due.
  std::optional<End> Beat();

  // Asks to be dismissed. False if no plan can be counting on this worker, so that it need not wait.
  bool AskToLeave();

  // "joined", "loading" or "serving".
  std::string_view Health() const;

 private:
  // What it has of an epoch.
  struct Links {
    std::shared_ptr<Inbox> inbox;
    std::optional<Meeting> group;
    NcclRoutes nccl;
    std::vector<ConnectionId> next;
    std::map<ConnectionId, Address> peers;  // those, and the watched ones
    size_t unanswered = 0;
  };

  void On(ConnectionId connection, Transport::Opened opened);
  void On(ConnectionId connection, const Transport::Closed& closed);
  void On(ConnectionId connection, PeerMessage message);

  // What the coordinator may say. A failure ends the worker.
  static Status Obey(const PeerMessage& other);
  Status Obey(Relocation relocation);
  Status Obey(const HeaderRequest& request);
  Status Obey(ProbeOrder order);
  Status Obey(FetchOrder fetch);
  Status Obey(LoadOrder order);
  Status Obey(const Release& release);
  Status Obey(LinkOrder order);
  Status Obey(Unlink unlink);
  Status Obey(const PackedMasks& masks);
  Status Obey(const LoopStop& stop);
  Status Obey(const TallyRequest& request);
  Status Obey(Dismissal dismissal);

  StageHolder::Reporter reporter() const;
  void SendHeartbeat();
  ConnectionId Reach(const Address& peer);
  void BeginShift();
  void ReportLostLink(const Address& peer, const Status& reason);
  void DropLinks();

  const std::shared_ptr<Membership> membership_;
  Transport& transport_;
  StageHolder& holder_;
  bool has_orders_ = false;
  std::optional<GroupShare> share_;  // of the stage that this coordinator has it hold
  int64_t probe_bytes_ = 0;
  std::optional<Links> links_;
  const std::shared_ptr<nccl::Offers> offers_ = std::make_shared<nccl::Offers>();
  std::optional<End> end_;
  std::jthread prober_;
};

}  // namespace caravan
