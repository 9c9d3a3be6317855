#include "kernels/cpu/attention.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "kernels/cpu/await.h"

namespace caravan::kernels::cpu {
namespace {

// A task over a latent cache takes at least this many queries. Fewer would leave lanes of the int16 loops empty.
constexpr int kMinLatentQueries = 16;

int64_t WorkOf(const AttentionTask& task) { return int64_t{task.QueryCount()} * task.SplitCount(); }

int64_t WorkOf(const std::vector<AttentionTask>& tasks) {
  int64_t work = 0;
  for (const AttentionTask& task : tasks) work += WorkOf(task);
  return work;
}

}  // namespace

void AttentionRunner::Run() {
  if (wholes_.empty()) return;
  CutIntoTasks();
  CutIntoPieces();
  const int64_t floats = AttentionTask::ScratchFloats(wholes_.front().shape);
  auto* scratch = scratch_.ReserveScratch<float>(pool_.size() * floats);
  // Threads claim pieces in order, so any piece that another waits for is already running.
  std::atomic<int> next = 0;
  pool_.ForEach(static_cast<int>(pieces_.size()),
                [&](int /*task*/, int thread) { RunPiece(pieces_[next++], scratch + thread * floats); });
  wholes_.clear();
}

// A task unpacks each page once for all its queries, so make tasks as large as possible while every thread has work.
void AttentionRunner::CutIntoTasks() {
  const auto queries_each = static_cast<int>(std::clamp<int64_t>(CeilDiv<int64_t>(WorkOf(wholes_), pool_.size()),
                                                                 wholes_.front().shape.latent ? kMinLatentQueries : 1,
                                                                 AttentionTask::kMaxQueries));
  tasks_.clear();
  size_t queries = 0;
  for (const AttentionTask& whole : wholes_) queries += whole.QueryCount();
  softmaxes_.resize(queries);
  Softmax* merged = softmaxes_.data();
  for (const AttentionTask& whole : wholes_) {
    const int heads_each = CeilDiv(whole.queries.count, CeilDiv(whole.queries.count, queries_each));
    const int tokens_each = queries_each / heads_each;
    for (int head = 0; head < whole.queries.count; head += heads_each) {
      const int heads = std::min(heads_each, whole.queries.count - head);
      for (int token = 0; token < whole.queries.first.count; token += tokens_each) {
        const int tokens = std::min(tokens_each, whole.queries.first.count - token);
        AttentionTask& task = tasks_.emplace_back(whole);
        task.position += token;
        task.queries = Part(whole.queries, head, heads, token, tokens);
        task.out = Part(whole.out, head, heads, token, tokens);
        task.merged = std::exchange(merged, merged + task.QueryCount());
      }
    }
  }
}

// A task with more than a quarter of one thread's work becomes one piece for each split, so that threads can share it.
void AttentionRunner::CutIntoPieces() {
  const int64_t work = WorkOf(tasks_);
  pieces_.clear();
  for (int index = 0; const AttentionTask& task : tasks_) {
    const int splits = task.SplitCount();
    const int each = 4 * WorkOf(task) * pool_.size() > work ? 1 : splits;
    for (int begin = 0; begin < splits; begin += each) pieces_.push_back({index, begin, begin + each});
    ++index;
  }
  merged_splits_.assign(tasks_.size(), 0);
}

void AttentionRunner::RunPiece(const Piece& piece, float* scratch) {
  const AttentionTask& task = tasks_[piece.task];
  const std::atomic_ref<int> merged(merged_splits_[piece.task]);
  for (int split = piece.begin; split < piece.end; ++split) {
    kernels_.attend(task, split, scratch);
    Await(merged, [&](int count) { return count == split; });
    kernels_.merge(task, split, scratch);
    merged.store(split + 1, std::memory_order_release);
    merged.notify_all();
  }
}

}  // namespace caravan::kernels::cpu
