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

namespace caravan {

class Session {
 public:
  // Why a session ended. A coordinator that breaks the protocol gives a Dismissal with an error.
  using End = std::variant<Dismissal, Relocation, Transport::Closed>;

  // Sends `hello` to the coordinator. `manager` must outlive the session.
  Session(std::shared_ptr<Membership> membership, StageManager& manager, Hello hello);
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
    std::optional<Meeting> group;
    NcclRoutes nccl;
    std::vector<ConnectionId> next;
    std::map<ConnectionId, Address> peers;  // the connections in `next`, and those to LinkOrder::watched
    size_t unanswered = 0;
  };

  void On(ConnectionId connection, Transport::Opened opened);
  void On(ConnectionId connection, const Transport::Closed& closed);
  void On(ConnectionId connection, PeerMessage message);

  // These handle the coordinator's messages. A failure ends the worker.
  static Status Handle(const PeerMessage& other);
  Status Handle(Relocation relocation);
  Status Handle(const HeaderRequest& request);
  Status Handle(ProbeOrder order);
  Status Handle(FetchOrder fetch);
  Status Handle(LoadOrder order);
  Status Handle(const Release& release);
  Status Handle(LinkOrder order);
  Status Handle(Unlink unlink);
  Status Handle(const PackedMasks& masks);
  Status Handle(const LoopStop& stop);
  Status Handle(const TallyRequest& request);
  Status Handle(Dismissal dismissal);

  StageManager::Reporter reporter() const;
  void SendHeartbeat();
  ConnectionId DialPeer(const Address& peer);
  void BeginEpoch();
  void ReportLostLink(const Address& peer, const Status& reason);
  void DropLinks();

  const std::shared_ptr<Membership> membership_;
  Transport& transport_;
  StageManager& manager_;
  bool has_orders_ = false;
  std::optional<GroupShare> share_;  // set while this coordinator has assigned it a stage
  int64_t probe_bytes_ = 0;
  std::optional<Links> links_;
  const std::shared_ptr<nccl::UniqueIds> unique_ids_ = std::make_shared<nccl::UniqueIds>();
  std::optional<End> end_;
  std::jthread prober_;
};

}  // namespace caravan
