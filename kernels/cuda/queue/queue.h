// The launch queue of one GPU. Launches are recorded, and sent to the stream in sequences called *runs*. A run that has
// been seen before is replayed as a CUDA graph. So whatever changes from one step to the next must reach kernels
// through memory, never through their arguments.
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
  int sm_count = 0;
  int block_shared_bytes = 0;
  int sm_shared_bytes = 0;
  bool has_dependent_launch = false;  // a kernel can start before the one before it has ended
  bool has_block_scaled_mma = false;  // its tensor cores take MXFP8

  // The shared memory for each of `blocks` blocks on one SM, less the 1 KiB that CUDA reserves for each.
  int SharedBytesEach(int blocks) const { return sm_shared_bytes / blocks - 1024; }
};

// Tracks whether a result is still valid: any launch that writes to either region clears `unchanged`.
struct WriteWatch {
  std::array<Region, 2> regions;
  bool unchanged = false;
};

class Queue {
 public:
  // Also makes the GPU this thread's current one.
  static StatusOr<std::unique_ptr<Queue>> Open(int index);

  const Limits& limits() const { return limits_; }

  // Records a launch. One with an empty grid is skipped.
  template <class Args>
  void Launch(Kernel<Args> kernel, const Grid& grid, const std::type_identity_t<Args>& args, const Access& access) {
    static_assert(sizeof(Args) <= kMaxArgumentBytes);
    Record({reinterpret_cast<const void*>(kernel), grid, sizeof(Args)}, &args, access);
  }

  // Sends what is recorded, so that the caller may add work of its own to the stream.
  cudaStream_t Flush();

  // Sends what is recorded without caching it, for a run that is not worth a graph.
  void FlushWithoutGraph();

  // Waits until the GPU has nothing to do.
  void Drain();

  // Drains the queue, and returns the first failure since the last call. Launches after a failure are dropped.
  Status Finish();

  // The number of times that Drain() or Finish() has waited for the GPU.
  int64_t syncs() const { return syncs_; }

  // Whether what has been sent is still running. Does not wait.
  bool Busy();

  // Calls `record` and drops its launches, which leaves scratch large enough for them.
  void DryRun(const std::function<void()>& record);

  // Makes the GPU run the launches of `record`, and repeat them for as long as they leave `*more` set. On failure none
  // of them runs, and the error is only returned, not recorded in the queue.
  Status Repeat(const std::function<void()>& record, const int* more);

  void Fail(const Status& status) { failure_.Update(status); }
  bool failed() const { return !failure_.ok(); }

  // Returns pinned host memory for the next launches to read or write. It stays valid until they have run, and after
  // that until the next call of PinnedScratch().
  std::byte* PinnedScratch(int64_t bytes);

  // A watch lives as long as the queue.
  WriteWatch& NewWatch() { return *watches_.emplace_back(std::make_unique<WriteWatch>()); }

 private:
  struct Header {
    const void* function;
    Grid grid;
    int argument_bytes;
  };
  static_assert(std::has_unique_object_representations_v<Header>);

  struct CachedGraph {
    Graph graph;  // kept only if it has a condition
    GraphExec ready;
  };

  static constexpr size_t kFirstRunLaunches = 24;
  static constexpr size_t kMaxCachedLaunches = 16384;

  void Record(const Header& header, const void* arguments, const Access& access);
  Status Send();
  void ClearRun();
  void InvalidateWatches();
  bool RecordWithoutFlush(const std::function<void()>& record);
  Header HeaderOf(size_t launch) const;
  Status Prepare(const void* function);
  Status LaunchEach(bool overlap);
  StatusOr<GraphExec> Capture();
  StatusOr<CachedGraph> CaptureLoop(const int* more, bool overlap);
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
  bool defer_flush_ = false;              // Flush() must not send the run
  bool flush_requested_ = false;          // Flush() was called anyway

  RunCache<CachedGraph> graphs_{kMaxCachedLaunches};
  std::unordered_set<const void*> prepared_;

  PinnedMemory pinned_;
  std::vector<std::byte> unpinned_;  // replaces `pinned_` if pinning fails
  int64_t pinned_bytes_ = 0;
  int64_t pinned_used_ = 0;

  std::vector<std::unique_ptr<WriteWatch>> watches_;
};

}  // namespace caravan::kernels::cuda
