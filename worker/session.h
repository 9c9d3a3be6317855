// Handles the messages from one coordinator and from the previous stage. It runs on the network thread.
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
#include "worker/nccl/unique_ids.h"
#include "worker/stage_manager.h"

namespace caravan::worker {

class Session {
 public:
  // Why a session ended. A coordinator that breaks the protocol gives a Dismissal with an error.
  using End = std::variant<proto::Dismissal, proto::Relocation, proto::Transport::Closed>;

  // Sends `hello` to the coordinator. `manager` must outlive the session.
  Session(std::shared_ptr<Membership> membership, StageManager& manager, proto::Hello hello);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Sends a heartbeat, and handles events until the next one is due. Returns a value once the session has ended.
  std::optional<End> Poll();

  // Asks the coordinator to drain this worker. Returns false if no plan can include the worker, which may then exit at
  // once.
  bool AskToLeave();

  // Returns "joined", "loading" or "serving".
  std::string_view Health() const;

 private:
  // The connections and the inbox of the current epoch.
  struct Links {
    std::shared_ptr<Inbox> inbox;
    std::optional<proto::Rendezvous> group;
    proto::NcclRoutes nccl;
    std::vector<proto::ConnectionId> next;
    std::map<proto::ConnectionId, Address> peers;  // the connections in `next`, and those to LinkOrder::watched
    size_t unanswered = 0;
  };

  void On(proto::ConnectionId connection, proto::Transport::Opened opened);
  void On(proto::ConnectionId connection, const proto::Transport::Closed& closed);
  void On(proto::ConnectionId connection, proto::PeerMessage message);

  // These handle the coordinator's messages. A failure ends the worker.
  static Status Handle(const proto::PeerMessage& other);
  Status Handle(proto::Relocation relocation);
  Status Handle(const proto::HeaderRequest& request);
  Status Handle(proto::ProbeOrder order);
  Status Handle(proto::FetchOrder fetch);
  Status Handle(proto::LoadOrder order);
  Status Handle(const proto::Release& release);
  Status Handle(proto::LinkOrder order);
  Status Handle(proto::Unlink unlink);
  Status Handle(const proto::PackedMasks& masks);
  Status Handle(const proto::LoopStop& stop);
  Status Handle(const proto::StatsRequest& request);
  Status Handle(proto::Dismissal dismissal);

  StageManager::Reporter reporter() const;
  void SendHeartbeat();
  proto::ConnectionId DialPeer(const Address& peer);
  void BeginEpoch();
  void ReportLostLink(const Address& peer, const Status& reason);
  void DropLinks();

  const std::shared_ptr<Membership> membership_;
  proto::Transport& transport_;
  StageManager& manager_;
  bool has_orders_ = false;
  std::optional<GroupShare> share_;  // set while this coordinator has assigned it a stage
  int64_t probe_bytes_ = 0;
  std::optional<Links> links_;
  const std::shared_ptr<nccl::UniqueIds> unique_ids_ = std::make_shared<nccl::UniqueIds>();
  std::optional<End> end_;
  std::jthread prober_;
};

}  // namespace caravan::worker
