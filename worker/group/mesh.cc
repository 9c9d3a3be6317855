#include "worker/group/mesh.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

namespace caravan::worker {
namespace {

using Clock = std::chrono::steady_clock;

// Decides when a waiting member should stop spinning. Waking from sleep costs tens of microseconds, so it spins through
// the usual gap between members, but only while nothing else wants its core.
class SpinWait {
 public:
  // Spins or yields once, or returns false if it is time to sleep.
  bool Continue() {
    constexpr std::chrono::microseconds kPauseTime{5};
    constexpr std::chrono::milliseconds kMaxSpinTime{3};
    const Clock::time_point now = Clock::now();
    start_ = std::min(start_, now);
    if (now - start_ < kPauseTime) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
      return true;
    }
    if (contended_ || now - start_ > kMaxSpinTime) return false;
    if (preemptions_ < 0) preemptions_ = Preemptions();
    sched_yield();
    contended_ = Preemptions() != preemptions_;
    return true;
  }

 private:
  // Returns the number of this thread's involuntary context switches.
  static int64_t Preemptions() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
  }

  Clock::time_point start_ = Clock::time_point::max();
  int64_t preemptions_ = -1;  // -1 until the first yield
  bool contended_ = false;
};

Status Gone(int member) { return Error(StatusCode::kUnavailable, "member {} of its group has left", member); }

}  // namespace

// A header and the values after it, on their way through a pipe. A default Frame has nothing to move.
class Mesh::Frame {
 public:
  Frame() = default;
  Frame(uint64_t tag, std::span<float> values)
      : expected_{tag, values.size()},
        header_(expected_),
        values_(std::as_writable_bytes(values)),
        size_(sizeof(FrameHeader) + values_.size()) {}

  size_t size() const { return size_; }
  bool pending() const { return moved_ < size_; }
  bool has_wrong_header() const { return moved_ >= sizeof(FrameHeader) && header_ != expected_; }

  // Returns false if `pipe` is closed.
  bool Move(Pipe& pipe, std::optional<size_t> (Pipe::*direction)(std::span<iovec>), bool& advanced) {
    if (!pending()) return true;
    const auto header = std::as_writable_bytes(std::span(header_)).subspan(std::min(moved_, sizeof(FrameHeader)));
    const auto values = values_.subspan(moved_ + header.size() - sizeof(FrameHeader));
    std::array parts{iovec{header.data(), header.size()}, iovec{values.data(), values.size()}};
    const std::optional<size_t> count = (pipe.*direction)(parts);
    moved_ += count.value_or(0);
    advanced |= count > 0U;
    return count.has_value();
  }

 private:
  using FrameHeader = std::array<uint64_t, 2>;

  FrameHeader expected_{};
  FrameHeader header_{};
  std::span<std::byte> values_;
  size_t size_ = 0;
  size_t moved_ = 0;
};

struct Mesh::Transfer {
  int peer = 0;
  Frame out;
  Frame in;

  bool pending() const { return out.pending() || in.pending(); }
};

Status Mesh::Round(uint64_t tag, const BuffersByPeer& buffers) {
  if (!failure_.ok()) return failure_;
  std::array<Transfer, kMaxGroupSize> transfers;
  size_t sent = 0;
  // Each member starts with the one after it, so that they do not all send to the same one first.
  for (int offset = 1; offset < size(); ++offset) {
    Transfer& transfer = transfers[offset - 1];
    transfer.peer = (member_ + offset) % size();
    const PeerBuffers& peer_buffers = buffers[transfer.peer];
    if (peer_buffers.out) transfer.out = {tag, *peer_buffers.out};
    if (peer_buffers.in) transfer.in = {tag, *peer_buffers.in};
    sent += transfer.out.size();
  }
  if (sent_bytes_ != nullptr) sent_bytes_->fetch_add(static_cast<int64_t>(sent), std::memory_order_relaxed);
  failure_ = Complete(std::span(transfers).first(size() - 1));
  if (!failure_.ok()) Abort();
  return failure_;
}

void Mesh::Abort() {
  aborted_ = true;
  for (const std::unique_ptr<Pipe>& pipe : pipes_) {
    if (pipe) pipe->Abort();
  }
}

Status Mesh::Complete(std::span<Transfer> transfers) {
  for (SpinWait spin;;) {
    ASSIGN_OR_RETURN(Progress progress, Advance(transfers));
    if (progress == Progress::kNone && !spin.Continue()) {
      ASSIGN_OR_RETURN(progress, Sleep(transfers));
    }
    if (progress == Progress::kDone) return OkStatus();
    if (progress == Progress::kSome) spin = {};
  }
}

StatusOr<Mesh::Progress> Mesh::Advance(std::span<Transfer> transfers) {
  if (aborted_) return Error(StatusCode::kUnavailable, "it has left its group");
  bool advanced = false;
  for (auto& [peer, out, in] : transfers) {
    Pipe& pipe = *pipes_[peer];
    if (!out.Move(pipe, &Pipe::Send, advanced) || !in.Move(pipe, &Pipe::Receive, advanced)) return Gone(peer);
    if (in.has_wrong_header()) return Error(StatusCode::kInternal, "member {} of its group is out of step", peer);
  }
  if (std::ranges::none_of(transfers, &Transfer::pending)) return Progress::kDone;
  return advanced ? Progress::kSome : Progress::kNone;
}

// This wait has no deadline: the coordinator detects a member that has hung, and the others then abort their meshes.
StatusOr<Mesh::Progress> Mesh::Sleep(std::span<Transfer> transfers) {
  std::array<pollfd, kMaxGroupSize> polled{};
  std::array<Pipe*, kMaxGroupSize> waiting{};
  size_t count = 0;
  for (const Transfer& transfer : transfers) {
    if (!transfer.pending()) continue;
    waiting[count] = pipes_[transfer.peer].get();
    polled[count] = waiting[count]->PrepareWait(transfer.out.pending(), transfer.in.pending());
    ++count;
  }
  StatusOr<Progress> progress = Advance(transfers);
  if (progress.ok() && *progress == Progress::kNone && poll(polled.data(), count, -1) < 0 && errno != EINTR) {
    progress = SystemError("cannot wait for its group");
  }
  for (size_t i = 0; i < count; ++i) waiting[i]->FinishWait(polled[i]);
  return progress;
}

}  // namespace caravan::worker
