// A member's pipes to all the others, and the loop that waits on them.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/status.h"
#include "worker/group/exchange.h"
#include "worker/group/pipe.h"

namespace caravan::worker {

// What a member sends to one peer in a round, and where it receives that peer's values. An empty span still sends a
// header.
struct PeerBuffers {
  std::optional<std::span<float>> out;
  std::optional<std::span<float>> in;
};

// Indexed by member. The caller's own entry is ignored.
using BuffersByPeer = std::array<PeerBuffers, kMaxGroupSize>;

// Any thread may call Abort. The other methods are for one thread.
class Mesh {
 public:
  // `pipes` has an entry for each member, and only that of `member` is null. Sent bytes are added to `sent_bytes`,
  // unless it is null.
  Mesh(int member, std::vector<std::unique_ptr<Pipe>> pipes, std::atomic<int64_t>* sent_bytes)
      : member_(member), pipes_(std::move(pipes)), sent_bytes_(sent_bytes) {}

  int member() const { return member_; }
  int size() const { return static_cast<int>(pipes_.size()); }

  // Sends and receives on all pipes at once, so members cannot deadlock even if all send more than a pipe buffers. The
  // two ends of a transfer must give the same `tag` and size. A failure aborts the mesh.
  Status Round(uint64_t tag, const BuffersByPeer& buffers);

  // Fails this round and every later one, and wakes the peers, which then find this member gone.
  void Abort();

 private:
  class Frame;
  struct Transfer;
  enum class Progress { kNone, kSome, kDone };

  Status Complete(std::span<Transfer> transfers);
  StatusOr<Progress> Advance(std::span<Transfer> transfers);
  StatusOr<Progress> Sleep(std::span<Transfer> transfers);

  const int member_;
  const std::vector<std::unique_ptr<Pipe>> pipes_;
  std::atomic<int64_t>* const sent_bytes_;
  std::atomic<bool> aborted_ = false;
  Status failure_;
};

// Returns an Exchange that runs over a Mesh made from these arguments.
std::unique_ptr<Exchange> ExchangeOver(int member, std::vector<std::unique_ptr<Pipe>> pipes,
                                       std::atomic<int64_t>* sent_bytes = nullptr);

}  // namespace caravan::worker
