#include "worker/nccl/communicators.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <optional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "worker/nccl/library.h"

namespace caravan::worker::nccl {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

static_assert(Communicators::kIdBytes == sizeof(ncclUniqueId));

constexpr auto kWatchPeriod = 10ms;

// NCCL starts a transfer within some tens of microseconds. A much longer wait is for a peer, and is not worth spinning
// for.
constexpr auto kSpinTime = 500us;
constexpr auto kSleepTime = 100us;

class WatchedCommunicators final : public Communicators {
 public:
  WatchedCommunicators(const Library& nccl, const kernels::Streams& streams, const std::stop_token& stop,
                       std::chrono::seconds timeout)
      : nccl_(nccl),
        timeout_(timeout),
        deadline_(Clock::now() + timeout),
        watchdog_([this, &streams](const std::stop_token& ending) {
          streams.MakeCurrent();  // otherwise an abort would initialize GPU 0
          Watch(ending);
        }),
        on_stop_(stop, [this] { watchdog_.request_stop(); }) {}

  StatusOr<std::string> NewId() override {
    const MutexLock lock(nccl_mutex_);
    RETURN_IF_ERROR(status());
    ncclUniqueId id{};
    RETURN_IF_ERROR(Check(nccl_.get_unique_id(&id)));
    return std::string(id.internal, sizeof id);
  }

  StatusOr<Communicator> Join(std::string_view id, int rank, int size, int max_ctas) override {
    if (id.size() != kIdBytes) return Fail(fmt::format("was given an id of {} bytes", id.size()));
    ncclUniqueId unique_id{};
    std::memcpy(unique_id.internal, id.data(), kIdBytes);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (max_ctas > 0) config.maxCTAs = max_ctas;

    MutexLock lock(nccl_mutex_);
    RETURN_IF_ERROR(status());
    const Communicator joined{static_cast<int>(comms_.size())};
    last_called_ = joined;
    RETURN_IF_ERROR(Check(nccl_.comm_init_rank_config(&comms_.emplace_back(), size, unique_id, rank, &config)));
    lock.unlock();
    RETURN_IF_ERROR(AwaitCompletion(joined));
    return joined;
  }

  void Established() override {
    const MutexLock lock(nccl_mutex_);
    deadline_.reset();
  }

  Status Transfer(Communicator communicator, std::span<const PeerBuffer> sends, std::span<const PeerBuffer> receives,
                  void* stream) override {
    MutexLock lock(nccl_mutex_);
    RETURN_IF_ERROR(status());
    last_called_ = communicator;
    RETURN_IF_ERROR(Check(PostGroup(CommOf(communicator), sends, receives, static_cast<cudaStream_t>(stream))));
    lock.unlock();
    return AwaitCompletion(communicator);
  }

  Status Await(const std::function<StatusOr<bool>()>& done) override {
    for (const Clock::time_point start = Clock::now();;) {
      ASSIGN_OR_RETURN(const bool is_done, done());
      RETURN_IF_ERROR(status());  // checked after `done`, since an abort also ends a transfer
      if (is_done) return OkStatus();
      Clock::now() - start < kSpinTime ? std::this_thread::yield() : std::this_thread::sleep_for(kSleepTime);
    }
  }

  Status status() const override {
    const MutexLock lock(status_mutex_);
    return failure_;
  }

 private:
  ncclComm_t CommOf(Communicator communicator) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(nccl_mutex_) {
    return comms_[static_cast<size_t>(communicator)];
  }

  ncclResult_t PostGroup(ncclComm_t comm, std::span<const PeerBuffer> sends, std::span<const PeerBuffer> receives,
                         cudaStream_t stream) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(nccl_mutex_) {
    const auto post = [&](auto* function, std::span<const PeerBuffer> buffers) {
      for (const auto& [peer, values] : buffers) {
        // ncclGroupEnd also reports any error of this call.
        if (!values.empty()) function(values.data(), values.size(), ncclFloat32, peer, comm, stream);
      }
    };
    if (const ncclResult_t result = nccl_.group_start(); result != ncclSuccess) return result;
    post(nccl_.send, sends);
    post(nccl_.recv, receives);
    return nccl_.group_end();
  }

  // A call on a non-blocking communicator continues in the background. Until it completes, nothing else may be enqueued
  // on the communicator or on its stream.
  Status AwaitCompletion(Communicator communicator) {
    return Await([&]() -> StatusOr<bool> {
      const MutexLock lock(nccl_mutex_);
      RETURN_IF_ERROR(status());
      const ncclResult_t state = StateOf(CommOf(communicator));
      RETURN_IF_ERROR(Check(state));
      return state == ncclSuccess;
    });
  }

  ncclResult_t StateOf(ncclComm_t comm) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(nccl_mutex_) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t result = nccl_.comm_get_async_error(comm, &state);
    return result == ncclSuccess ? state : result;
  }

  Status Check(ncclResult_t result) ABSL_EXCLUSIVE_LOCKS_REQUIRED(nccl_mutex_) {
    if (result == ncclSuccess || result == ncclInProgress) return OkStatus();
    const std::string_view detail = nccl_.get_last_error(nullptr);
    return Fail(fmt::format("failed: {}{}{}", nccl_.get_error_string(result), detail.empty() ? "" : ": ", detail));
  }

  // Records a failure, and returns the first one that was recorded.
  Status Fail(std::string_view what) {
    const MutexLock lock(status_mutex_);
    failure_.Update(Error(StatusCode::kUnavailable, "NCCL {}", what));
    return failure_;
  }

  Status CheckHealth() ABSL_EXCLUSIVE_LOCKS_REQUIRED(nccl_mutex_) {
    RETURN_IF_ERROR(status());
    for (ncclComm_t comm : comms_) RETURN_IF_ERROR(Check(StateOf(comm)));
    if (!deadline_ || Clock::now() < *deadline_) return OkStatus();
    return Fail(
        fmt::format("did not connect within {} s; name the network in NCCL_SOCKET_IFNAME, or use `gpu_link: grpc`",
                    timeout_.count()));
  }

  void Watch(const std::stop_token& ending) {
    std::condition_variable_any timer;
    MutexLock lock(nccl_mutex_);
    while (!ending.stop_requested() && CheckHealth().ok())
      timer.wait_for(lock, ending, kWatchPeriod, [] { return false; });
    Fail("was stopped at the end of its epoch").IgnoreError();
    if (comms_.empty()) return;

    // Within an NCCL group, all communicators' kernels are told to quit before any communicator is freed. An abort
    // waits for the communicator's call in progress, which may be stuck behind another's kernels, so the one that was
    // called last is aborted last.
    std::vector<ncclComm_t> to_abort = comms_;
    std::swap(to_abort[static_cast<size_t>(last_called_)], to_abort.back());
    nccl_.group_start();
    for (ncclComm_t comm : to_abort) nccl_.comm_abort(comm);
    nccl_.group_end();
  }

  const Library& nccl_;
  const std::chrono::seconds timeout_;

  // This mutex is held for every NCCL call, because no thread may be inside NCCL during an abort. A thread that takes
  // it may call NCCL only if status() is OK.
  Mutex nccl_mutex_;
  std::vector<ncclComm_t> comms_ ABSL_GUARDED_BY(nccl_mutex_);
  Communicator last_called_ ABSL_GUARDED_BY(nccl_mutex_){};
  std::optional<Clock::time_point> deadline_ ABSL_GUARDED_BY(nccl_mutex_);

  mutable Mutex status_mutex_;
  Status failure_ ABSL_GUARDED_BY(status_mutex_);

  std::jthread watchdog_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

Status Require() { return LoadLibrary().status(); }

StatusOr<std::unique_ptr<Communicators>> Communicators::Open(const kernels::Streams& streams,
                                                             const std::stop_token& stop,
                                                             std::chrono::seconds timeout) {
  RETURN_IF_ERROR(Require());
  return std::make_unique<WatchedCommunicators>(*LoadLibrary(), streams, stop, timeout);
}

}  // namespace caravan::worker::nccl
