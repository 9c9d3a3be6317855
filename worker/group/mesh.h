// A member's pipes to all the others, and the one way in which it waits for them.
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

namespace caravan {

// What a member and one peer hand each other in a round. An empty span is announced like any other.
struct Trade {
  std::optional<std::span<float>> out;
  std::optional<std::span<float>> in;
};

// By member. The caller's own is ignored.
using Trades = std::array<Trade, kMostMembers>;

// All but Break is for one thread.
class Mesh {
 public:
  // `pipes` has an entry for each member, which is null for `member` alone. Counts what it sends in `sent_bytes`, if
  // that is not null.
  Mesh(int member, std::vector<std::unique_ptr<Pipe>> pipes, std::atomic<int64_t>* sent_bytes)
      : member_(member), pipes_(std::move(pipes)), sent_bytes_(sent_bytes) {}

  int member() const { return member_; }
  int size() const { return static_cast<int>(pipes_.size()); }

  // Sends and receives on all pipes at once, so members that all send more than a pipe holds do not block each other.
  // Both sides of a trade must give the same `purpose` and size. A failure breaks the mesh.
  Status Round(uint64_t purpose, const Trades& trades);

  // Fails this round and every later one, and wakes the peers to find this member gone.
  void Break();

 private:
  class Parcel;
  struct Transfer;
  enum class Progress { kNone, kSome, kDone };

  Status Complete(std::span<Transfer> transfers);
  StatusOr<Progress> Advance(std::span<Transfer> transfers);
  StatusOr<Progress> Sleep(std::span<Transfer> transfers);

  const int member_;
  const std::vector<std::unique_ptr<Pipe>> pipes_;
  std::atomic<int64_t>* const sent_bytes_;
  std::atomic<bool> broken_ = false;
  Status failure_;
};

// Adds and gathers in host memory, over a mesh of these arguments.
std::unique_ptr<Exchange> ExchangeOver(int member, std::vector<std::unique_ptr<Pipe>> pipes,
                                       std::atomic<int64_t>* sent_bytes = nullptr);

}  // namespace caravan
