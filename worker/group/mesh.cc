#include "worker/group/mesh.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// Decides when a waiting member should stop spinning. Waking from sleep costs tens of microseconds, so it spins through
// the usual gap between members, but only while nothing else wants its core.
class Spin {
 public:
  // Lets a moment pass, or returns false if it is time to sleep.
  bool Continue() {
    constexpr std::chrono::microseconds kEager{5};
    constexpr std::chrono::milliseconds kLongest{3};
    const Clock::time_point now = Clock::now();
    start_ = std::min(start_, now);
    if (now - start_ < kEager) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
      return true;
    }
    if (crowded_ || now - start_ > kLongest) return false;
    if (displacements_ < 0) displacements_ = Displacements();
    sched_yield();
    crowded_ = Displacements() != displacements_;
    return true;
  }

 private:
  // How often this thread has left its core to another without going to sleep.
  static int64_t Displacements() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
  }

  Clock::time_point start_ = Clock::time_point::max();
  int64_t displacements_ = -1;  // before the first yield
  bool crowded_ = false;
};

Status Gone(int member) { return Error(StatusCode::kUnavailable, "member {} of its group has left", member); }

}  // namespace

// A label and the values after it, on their way through a pipe. By default there is nothing to move.
class Mesh::Parcel {
 public:
  Parcel() = default;
  Parcel(uint64_t purpose, std::span<float> values)
      : expected_{purpose, values.size()},
        label_(expected_),
        values_(std::as_writable_bytes(values)),
        size_(sizeof(Label) + values_.size()) {}

  size_t size() const { return size_; }
  bool pending() const { return moved_ < size_; }
  bool mislabelled() const { return moved_ >= sizeof(Label) && label_ != expected_; }

  // False if `pipe` is closed.
  bool Move(Pipe& pipe, std::optional<size_t> (Pipe::*direction)(std::span<iovec>), bool& advanced) {
    if (!pending()) return true;
    const auto label = std::as_writable_bytes(std::span(label_)).subspan(std::min(moved_, sizeof(Label)));
    const auto values = values_.subspan(moved_ + label.size() - sizeof(Label));
    std::array parts{iovec{label.data(), label.size()}, iovec{values.data(), values.size()}};
    const std::optional<size_t> count = (pipe.*direction)(parts);
    moved_ += count.value_or(0);
    advanced |= count > 0U;
    return count.has_value();
  }

 private:
  using Label = std::array<uint64_t, 2>;

  Label expected_{};
  Label label_{};
  std::span<std::byte> values_;
  size_t size_ = 0;
  size_t moved_ = 0;
};

struct Mesh::Transfer {
  int peer = 0;
  Parcel out;
  Parcel in;

  bool pending() const { return out.pending() || in.pending(); }
};

Status Mesh::Round(uint64_t purpose, const Trades& trades) {
  if (!failure_.ok()) return failure_;
  std::array<Transfer, kMostMembers> transfers;
  size_t sent = 0;
  // Each member starts with the one after it, so that they do not all send to the same one first.
  for (int offset = 1; offset < size(); ++offset) {
    Transfer& transfer = transfers[offset - 1];
    transfer.peer = (member_ + offset) % size();
    const Trade& trade = trades[transfer.peer];
    if (trade.out) transfer.out = {purpose, *trade.out};
    if (trade.in) transfer.in = {purpose, *trade.in};
    sent += transfer.out.size();
  }
  if (sent_bytes_ != nullptr) sent_bytes_->fetch_add(static_cast<int64_t>(sent), std::memory_order_relaxed);
  failure_ = Complete(std::span(transfers).first(size() - 1));
  if (!failure_.ok()) Break();
  return failure_;
}

void Mesh::Break() {
  broken_ = true;
  for (const std::unique_ptr<Pipe>& pipe : pipes_) {
    if (pipe) pipe->Break();
  }
}

Status Mesh::Complete(std::span<Transfer> transfers) {
  for (Spin spin;;) {
    ASSIGN_OR_RETURN(Progress progress, Advance(transfers));
    if (progress == Progress::kNone && !spin.Continue()) {
      ASSIGN_OR_RETURN(progress, Sleep(transfers));
    }
    if (progress == Progress::kDone) return OkStatus();
    if (progress == Progress::kSome) spin = {};
  }
}

StatusOr<Mesh::Progress> Mesh::Advance(std::span<Transfer> transfers) {
  if (broken_) return Error(StatusCode::kUnavailable, "it has left its group");
  bool advanced = false;
  for (auto& [peer, out, in] : transfers) {
    Pipe& pipe = *pipes_[peer];
    if (!out.Move(pipe, &Pipe::Send, advanced) || !in.Move(pipe, &Pipe::Receive, advanced)) return Gone(peer);
    if (in.mislabelled()) return Error(StatusCode::kInternal, "member {} of its group is out of step", peer);
  }
  if (std::ranges::none_of(transfers, &Transfer::pending)) return Progress::kDone;
  return advanced ? Progress::kSome : Progress::kNone;
}

// There is no deadline here: the coordinator notices a member that has stopped, and the others then break their meshes.
StatusOr<Mesh::Progress> Mesh::Sleep(std::span<Transfer> transfers) {
  std::array<pollfd, kMostMembers> polled{};
  std::array<Pipe*, kMostMembers> dozing{};
  size_t count = 0;
  for (const Transfer& transfer : transfers) {
    if (!transfer.pending()) continue;
    dozing[count] = pipes_[transfer.peer].get();
    polled[count] = dozing[count]->Doze(transfer.out.pending(), transfer.in.pending());
    ++count;
  }
  StatusOr<Progress> progress = Advance(transfers);
  if (progress.ok() && *progress == Progress::kNone && poll(polled.data(), count, -1) < 0 && errno != EINTR) {
    progress = SystemError("cannot wait for its group");
  }
  for (size_t i = 0; i < count; ++i) dozing[i]->Rise(polled[i]);
  return progress;
}

}  // namespace caravan
