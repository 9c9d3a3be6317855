// What the coordinator knows of one connected worker process, from its Hello until it is dropped.
#pragma once

#include <chrono>
#include <cstdint>

#include "base/status.h"
#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

// The states are compared by their order, which is the order in which a worker gets ready to serve.
enum class WorkerState { kAbsent, kIdle, kMeasuring, kReleasing, kLoading, kLoaded, kLinking, kServing };

// The error for a message that the worker should not have sent in its present state.
Status UnexpectedMessage();

class WorkerSession {
 public:
  // A session in kAbsent, which stands for no process.
  WorkerSession() = default;

  // A session in kIdle. The process may still have the layers that it loaded in an earlier one.
  WorkerSession(proto::ConnectionId connection, proto::Hello hello);

  WorkerState state() const { return state_; }
  proto::ConnectionId connection() const { return connection_; }
  const proto::Hello& hello() const { return hello_; }
  const proto::Heartbeat& heartbeat() const { return heartbeat_; }
  std::chrono::milliseconds since_heartbeat() const { return since_heartbeat_; }
  std::chrono::milliseconds since_progress() const { return since_progress_; }
  bool leaving() const { return leaving_; }

  // The digest of the LoadOrder that it has loaded or is loading, or 0 for none.
  uint64_t digest() const { return digest_; }

  // Differs for each load, so the worker's KV cache is intact while this stays the same. 0 until a load has finished.
  uint64_t load_id() const { return load_id_; }

  // The digest of its last FetchOrder, or 0 if there was none or it failed.
  uint64_t fetch_digest() const { return fetch_digest_; }

  bool IsDownloading() const { return heartbeat_.downloaded_bytes < heartbeat_.download_bytes; }
  bool IsFetching() const { return fetch_ticket_ != 0; }
  bool IsChangingLayers() const { return state_ == WorkerState::kReleasing || state_ == WorkerState::kLoading; }

  // Whether a report with this ticket answers the latest order of its kind. Reports on earlier orders are stale.
  bool AwaitsLoadReport(uint64_t ticket) const { return ticket != 0 && ticket == load_ticket_; }
  bool AwaitsFetchReport(uint64_t ticket) const { return ticket != 0 && ticket == fetch_ticket_; }

  void Elapse(std::chrono::milliseconds time);
  void OnHeartbeat(const proto::Heartbeat& heartbeat);
  void OnLeave() { leaving_ = true; }

  void BeginMeasuring() { state_ = WorkerState::kMeasuring; }
  void EndMeasuring() { state_ = WorkerState::kIdle; }

  void BeginFetch(const proto::LoadOrder& order);
  void EndFetch(const proto::FetchReport& report);

  // A LoadReport answers both a load and a release.
  void BeginLoad(const proto::LoadOrder& order);
  void BeginRelease(uint64_t ticket);
  void EndLoadOrRelease(const proto::LoadReport& report);

  void BeginLinking() { state_ = WorkerState::kLinking; }
  void EndLinking() { state_ = WorkerState::kServing; }
  void Unlink() { state_ = WorkerState::kLoaded; }

 private:
  WorkerState state_ = WorkerState::kAbsent;
  proto::ConnectionId connection_ = proto::ConnectionId::kNone;
  proto::Hello hello_;
  proto::Heartbeat heartbeat_;
  std::chrono::milliseconds since_heartbeat_{0};
  std::chrono::milliseconds since_progress_{0};
  bool leaving_ = false;

  uint64_t digest_ = 0;
  uint64_t load_id_ = 0;
  uint64_t load_ticket_ = 0;  // 0 unless a LoadReport is due
  uint64_t fetch_digest_ = 0;
  uint64_t fetch_ticket_ = 0;  // 0 unless a FetchReport is due
};

}  // namespace caravan::coordinator
