// The launches of one GPU. They are recorded, and sent in runs; a run that has been seen before replays as a CUDA
// graph. So whatever changes from one step to the next must reach kernels through memory, never through their
// arguments.
#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "kernels/cuda/queue/run_cache.h"
#include "kernels/cuda/queue/schedule.h"
#include "kernels/cuda/runtime.h"

namespace caravan::kernels::cuda {

struct Grid {
  int x = 1, y = 1, z = 1;
  int threads = 0;
  int shared_bytes = 0;
};

struct Limits {
  int processors = 0;
  int block_shared_bytes = 0;
  int processor_shared_bytes = 0;
  bool overlaps = false;       // a kernel can start before the one before it has ended
  bool scales_blocks = false;  // its tensor cores take MXFP8

  // For each of this many blocks on one processor, after the kilobyte that the system keeps.
  int SharedBytesEach(int blocks) const { return processor_shared_bytes / blocks - 1024; }
};

// Notices the first launch that writes to either region.
struct Watch {
  std::array<Region, 2> regions;
  bool intact = false;
};

class Queue {
 public:
  // Also makes the GPU this thread's current one.
  static StatusOr<std::unique_ptr<Queue>> Open(int index);

  const Limits& limits() const { return limits_; }

  // An empty grid is no launch.
  template <class Args>
  void Launch(Kernel<Args> kernel, const Grid& grid, const std::type_identity_t<Args>& args, const Access& access) {
    static_assert(sizeof(Args) <= kMostArgumentBytes);
    Record({reinterpret_cast<const void*>(kernel), grid, sizeof(Args)}, &args, access);
  }

  // Sends what is recorded, so that the caller may add work of its own to the stream.
  cudaStream_t Flush();

  // The same for a run that is not worth a graph.
  void FlushOnce();

  // Waits until the GPU has nothing to do.
  void Drain();

  // The same, and reports the first failure since the last call. Launches after a failure are dropped.
  Status Finish();

  // The times that either has waited.
  int64_t syncs() const { return syncs_; }

  // Whether what has been sent is still running. Does not wait.
  bool Busy();

  // Calls `record` and drops its launches, which leaves scratch large enough for them.
  void Rehearse(const std::function<void()>& record);

  // Has the GPU run the launches of `record`, and again for as long as they leave `*more` set. A failure is not the
  // queue's: it means that none of them will run.
  Status Repeat(const std::function<void()>& record, const int* more);

  void Fail(const Status& status) { failure_.Update(status); }
  bool failed() const { return !failure_.ok(); }

  // Host memory for the next launches to read or write. It is theirs until they have run, and the caller's until the
  // first call of Pin() after that.
  std::byte* Pin(int64_t bytes);

  // A watch lives as long as the queue.
  Watch& NewWatch() { return *watches_.emplace_back(std::make_unique<Watch>()); }

 private:
  struct Header {
    const void* function;
    Grid grid;
    int argument_bytes;
  };
  static_assert(std::has_unique_object_representations_v<Header>);

  struct Replay {
    Graph graph;  // kept only if it has a condition
    GraphExec ready;
  };

  static constexpr size_t kFirstRunLaunches = 24;
  static constexpr size_t kMostRememberedLaunches = 16384;

  void Record(const Header& header, const void* arguments, const Access& access);
  Status Send();
  void Forget();
  void BreakWatches();
  bool RecordWhole(const std::function<void()>& record);
  Header HeaderOf(size_t launch) const;
  Status Prepare(const void* function);
  Status LaunchEach(bool overlap);
  StatusOr<GraphExec> Capture();
  StatusOr<Replay> CaptureLoop(const int* more, bool overlap);
  Status SendLoop(const int* more);

  int index_ = 0;
  Limits limits_;
  Stream stream_;
  Status failure_;
  int64_t syncs_ = 0;

  std::string run_;  // each launch's header and arguments
  std::vector<size_t> starts_;
  std::vector<Access> accesses_;
  size_t run_limit_ = kFirstRunLaunches;  // grows while the GPU is busy
  bool holding_ = false;                  // the run is not to be sent
  bool cut_ = false;                      // something wanted it sent all the same

  RunCache<Replay> graphs_{kMostRememberedLaunches};
  std::unordered_set<const void*> prepared_;

  PinnedMemory pinned_;
  std::vector<std::byte> unpinned_;  // takes its place after a failure
  int64_t pinned_bytes_ = 0;
  int64_t pinned_used_ = 0;

  std::vector<std::unique_ptr<Watch>> watches_;
};

}  // namespace caravan::kernels::cuda
