#include "worker/nccl/communicators.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "worker/nccl/library.h"

namespace caravan::nccl {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

static_assert(Communicators::kIdBytes == sizeof(ncclUniqueId));

constexpr auto kWatchPeriod = 10ms;

// NCCL starts a transfer within some tens of microseconds. A wait much longer than that is for a peer.
constexpr auto kSpinTime = 500us;
constexpr auto kNapTime = 100us;

class WatchedCommunicators final : public Communicators {
 public:
  WatchedCommunicators(const Library& nccl, const Streams& streams, const std::stop_token& stop,
                       std::chrono::seconds patience)
      : nccl_(nccl),
        patience_(patience),
        deadline_(Clock::now() + patience),
        watcher_([this, &streams](const std::stop_token& ending) {
          streams.MakeCurrent();  // or an abort would open the first GPU
          Watch(ending);
        }),
        on_stop_(stop, [this] { watcher_.request_stop(); }) {}

  StatusOr<std::string> NewId() override {
    const std::lock_guard lock(calling_);
    RETURN_IF_ERROR(status());
    ncclUniqueId id{};
    RETURN_IF_ERROR(Check(nccl_.get_unique_id(&id)));
    return std::string(id.internal, sizeof id);
  }

  StatusOr<Communicator> Join(std::string_view id, int rank, int size, int most_blocks) override {
    if (id.size() != kIdBytes) return Fail(fmt::format("was given an id of {} bytes", id.size()));
    ncclUniqueId meeting{};
    std::memcpy(meeting.internal, id.data(), kIdBytes);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (most_blocks > 0) config.maxCTAs = most_blocks;

    const Communicator joined{static_cast<int>(comms_.size())};
    RETURN_IF_ERROR(Call(
        joined, [&] { return nccl_.comm_init_rank_config(&comms_.emplace_back(), size, meeting, rank, &config); }));
    return joined;
  }

  void Established() override {
    const std::lock_guard lock(calling_);
    deadline_.reset();
  }

  Status Transfer(Communicator communicator, std::span<const Parcel> sends, std::span<const Parcel> receives,
                  void* stream) override {
    return Call(communicator, [&] {
      const auto post = [&](auto* function, std::span<const Parcel> parcels) {
        for (const auto& [peer, values] : parcels) {
          if (values.empty()) continue;
          // An error here is also the group's.
          function(values.data(), values.size(), ncclFloat32, peer, CommOf(communicator),
                   static_cast<cudaStream_t>(stream));
        }
      };
      if (const ncclResult_t result = nccl_.group_start(); result != ncclSuccess) return result;
      post(nccl_.send, sends);
      post(nccl_.recv, receives);
      return nccl_.group_end();
    });
  }

  Status Await(const std::function<StatusOr<bool>()>& done) override {
    for (const Clock::time_point start = Clock::now();;) {
      ASSIGN_OR_RETURN(const bool is_done, done());
      RETURN_IF_ERROR(status());  // afterwards, since an abort also ends a transfer
      if (is_done) return OkStatus();
      Clock::now() - start < kSpinTime ? std::this_thread::yield() : std::this_thread::sleep_for(kNapTime);
    }
  }

  Status status() const override {
    const std::lock_guard lock(failing_);
    return failure_;
  }

 private:
  ncclComm_t CommOf(Communicator communicator) const { return comms_[static_cast<size_t>(communicator)]; }

  // A call on a communicator that does not block goes on in the background, and until it has ended, nothing else may be
  // put on the communicator or on its stream.
  Status Call(Communicator communicator, const auto& begin) {
    {
      const std::lock_guard lock(calling_);
      RETURN_IF_ERROR(status());
      latest_ = communicator;
      RETURN_IF_ERROR(Check(begin()));
    }
    return Await([&]() -> StatusOr<bool> {
      const std::lock_guard lock(calling_);
      RETURN_IF_ERROR(status());
      const ncclResult_t state = StateOf(CommOf(communicator));
      RETURN_IF_ERROR(Check(state));
      return state == ncclSuccess;
    });
  }

  ncclResult_t StateOf(ncclComm_t comm) const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t result = nccl_.comm_get_async_error(comm, &state);
    return result == ncclSuccess ? state : result;
  }

  Status Check(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return OkStatus();
    const std::string_view detail = nccl_.get_last_error(nullptr);
    return Fail(fmt::format("failed: {}{}{}", nccl_.get_error_string(result), detail.empty() ? "" : ": ", detail));
  }

  // Returns the first failure.
  Status Fail(std::string_view what) {
    const std::lock_guard lock(failing_);
    failure_.Update(Error(StatusCode::kUnavailable, "NCCL {}", what));
    return failure_;
  }

  Status Inspect() {
    RETURN_IF_ERROR(status());
    for (ncclComm_t comm : comms_) RETURN_IF_ERROR(Check(StateOf(comm)));
    if (!deadline_ || Clock::now() < *deadline_) return OkStatus();
    return Fail(
        fmt::format("did not connect within {} s; name the network in NCCL_SOCKET_IFNAME, or use `gpu_link: grpc`",
                    patience_.count()));
  }

  void Watch(const std::stop_token& ending) {
    std::condition_variable_any alarm;
    std::unique_lock lock(calling_);
    while (!ending.stop_requested() && Inspect().ok()) alarm.wait_for(lock, ending, kWatchPeriod, [] { return false; });
    Fail("was stopped at the end of its epoch").IgnoreError();
    if (comms_.empty()) return;

    // In a group, every communicator's kernels are told to quit before any is freed. Aborting one waits for its call in
    // progress, which may be stuck behind another's kernels, so that one comes last.
    std::vector<ncclComm_t> doomed = comms_;
    std::swap(doomed[static_cast<size_t>(latest_)], doomed.back());
    nccl_.group_start();
    for (ncclComm_t comm : doomed) nccl_.comm_abort(comm);
    nccl_.group_end();
  }

  const Library& nccl_;
  const std::chrono::seconds patience_;

  // No thread may be inside NCCL during an abort. Whoever takes this calls NCCL only if status() is OK.
  std::mutex calling_;
  std::vector<ncclComm_t> comms_;
  Communicator latest_{};
  std::optional<Clock::time_point> deadline_;

  mutable std::mutex failing_;
  Status failure_;

  std::jthread watcher_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

Status Require() { return LoadLibrary().status(); }

StatusOr<std::unique_ptr<Communicators>> Communicators::Open(const Streams& streams, const std::stop_token& stop,
                                                             std::chrono::seconds patience) {
  RETURN_IF_ERROR(Require());
  return std::make_unique<WatchedCommunicators>(*LoadLibrary(), streams, stop, patience);
}

}  // namespace caravan::nccl
