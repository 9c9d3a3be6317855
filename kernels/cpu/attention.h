// Divides a step's attention among the threads: by sequence and token, by split of a long KV cache, and by head.
#pragma once

#include <atomic>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"

namespace caravan::kernels::cpu {

inline Heads Part(const Heads& heads, int first_head, int head_count, int first_row, int row_count) {
  return {heads[first_head].Slice(first_row, row_count), head_count, heads.stride};
}

class AttentionRunner {
 public:
  AttentionRunner(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  // Queues the attention of one sequence and KV head. `whole` may have any number of queries, and its `merged` is
  // ignored. All tasks of one Run() must have the same cache shape.
  void Add(const AttentionTask& whole) { wholes_.push_back(whole); }
  void Run();

 private:
  // One thread's unit of work: the splits of one task, from `begin` up to but not including `end`.
  struct Piece {
    int task, begin, end;
  };

  void CutIntoTasks();
  void CutIntoPieces();
  void RunPiece(const Piece& piece, float* scratch);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<AttentionTask> wholes_, tasks_;
  std::vector<Piece> pieces_;
  std::vector<Softmax> softmaxes_;
  std::vector<int> merged_splits_;  // by task
  Memory scratch_;
};

}  // namespace caravan::kernels::cpu
