#include "model/quantize/writer.h"

#include <xxhash.h>

#include <chrono>
#include <memory>
#include <set>
#include <thread>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/size.h"
#include "kernels/quantize/quantize.h"
#include "model/quantize/partial_output.h"

namespace caravan::model::quantizer {
namespace {

using Clock = std::chrono::steady_clock;

// The .resume file counts tasks, so changing these sizes needs a new version of that file.
constexpr int kTaskValues = 1 << 19;
constexpr int kScaleBandRows = 128;

constexpr std::chrono::seconds kSaveInterval{2};

// Returns a hash of everything that determines the output's bytes.
uint64_t JobHashOf(const Source& source, const Output& output, const Importance& importance) {
  uint64_t hash = source.checkpoint().fingerprint();
  const auto add = [&](const auto& values) {
    hash = XXH3_64bits_withSeed(values.data(), values.size() * sizeof values[0], hash);
  };
  add(source.write_times());
  for (const OutputFile& file : output.files) add(file.head);
  if (importance.imatrix != nullptr) add(std::array{importance.imatrix->hash()});
  for (int tensor = 0; importance.probes != nullptr && tensor < source.count(); ++tensor) {
    add(importance.probes->Of(tensor).squares);
  }
  return hash;
}

// Some rows of one matrix. Tasks are numbered in the order of the output.
struct Task {
  int64_t number = 0;
  size_t tensor = 0;
  int matrix = 0;
  Slice rows;
};

class Writer {
 public:
  Writer(const Source& source, const Output& output, const Importance& importance, const PartialOutput& partial_output,
         const ProgressCallback& progress)
      : source_(source),
        output_(output),
        importance_(importance),
        partial_output_(partial_output),
        progress_(progress) {
    for (const OutputTensor& tensor : output.tensors) total_bytes_ += Stack(*tensor.conversion).Bytes(*tensor.format);
    while (!AllTasksTaken() && next_.number < partial_output.resumed_tasks()) done_bytes_ += BytesOf(Take());
    if (done_bytes_ > 0) Log(LogLevel::kInfo, "resuming after {}", FormatBytes(done_bytes_));
  }

  // The main loop of each thread.
  void Work() {
    RowReader reader(source_);
    std::string values, scales;
    MutexLock lock(mutex_);
    while (status_.ok() && !AllTasksTaken()) {
      const Task task = Take();
      unfinished_.insert(task.number);
      const std::shared_ptr<const std::vector<float>> columns = ImportanceOf(task);
      if (!status_.ok()) break;
      lock.unlock();
      const Status status = Run(task, *columns, reader, values, scales);
      lock.lock();
      status_.Update(status);
      if (!status.ok()) break;
      unfinished_.erase(task.number);
      done_bytes_ += BytesOf(task);
      if (progress_ && !progress_(done_bytes_, total_bytes_)) status_.Update(absl::CancelledError());
      SaveIfDue();
    }
  }

  Status status() const {
    const MutexLock lock(mutex_);
    return status_;
  }

  int64_t DoneTasks() const {
    const MutexLock lock(mutex_);
    return FirstUnfinishedTask();
  }

 private:
  int64_t FirstUnfinishedTask() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return unfinished_.empty() ? next_.number : *unfinished_.begin();
  }

  bool AllTasksTaken() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return next_.tensor == output_.tensors.size(); }

  Task Take() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const OutputTensor& tensor = output_.tensors[next_.tensor];
    const Stack stack(*tensor.conversion);
    const int most = RoundUp(CeilDiv(kTaskValues, stack.cols),
                             tensor.scales.bytes > 0 ? kScaleBandRows : kernels::kQuantizeBatchRows);
    Task task = next_;
    task.rows.count = std::min(most, stack.rows - task.rows.first);
    ++next_.number;
    next_.rows.first = task.rows.end() % stack.rows;
    if (next_.rows.first == 0) next_.matrix = (next_.matrix + 1) % stack.count;
    if (next_.rows.first == 0 && next_.matrix == 0) ++next_.tensor;
    return task;
  }

  int64_t BytesOf(const Task& task) const {
    const OutputTensor& tensor = output_.tensors[task.tensor];
    return task.rows.count * tensor.format->RowBytes(Stack(*tensor.conversion).cols);
  }

  std::shared_ptr<const std::vector<float>> ImportanceOf(const Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const int tensor = output_.tensors[task.tensor].tensor;
    if (tensor >= 0 && std::exchange(columns_tensor_, tensor) != tensor) {
      StatusOr<std::vector<float>> columns = importance_.Of(tensor);
      status_.Update(columns.status());
      columns_ = std::make_shared<std::vector<float>>(std::move(columns).value_or(std::vector<float>{}));
    }
    return columns_;
  }

  Status Run(const Task& task, std::span<const float> columns, RowReader& reader, std::string& values,
             std::string& scales) const {
    const OutputTensor& tensor = output_.tensors[task.tensor];
    const Stack stack(*tensor.conversion);
    RETURN_IF_ERROR(ConvertRows(reader, tensor, task.matrix, task.rows, ColumnsOf(columns, task.matrix, stack.cols),
                                values, scales));
    Extent place = tensor.values;
    place.offset += (int64_t{task.matrix} * stack.rows + task.rows.first) * tensor.format->RowBytes(stack.cols);
    RETURN_IF_ERROR(partial_output_.Write(place, values));
    return partial_output_.Write(ScalesOf(tensor, task.rows), scales);
  }

  // Releases the mutex while it saves.
  void SaveIfDue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (Clock::now() < save_at_) return;
    save_at_ = Clock::time_point::max();
    const int64_t done = FirstUnfinishedTask();
    mutex_.unlock();
    const Status status = partial_output_.Save(done);
    mutex_.lock();
    status_.Update(status);
    save_at_ = Clock::now() + kSaveInterval;
  }

  const Source& source_;
  const Output& output_;
  const Importance& importance_;
  const PartialOutput& partial_output_;
  const ProgressCallback& progress_;

  mutable Mutex mutex_;
  Status status_ ABSL_GUARDED_BY(mutex_);
  Task next_ ABSL_GUARDED_BY(mutex_);
  std::set<int64_t> unfinished_ ABSL_GUARDED_BY(mutex_);
  int64_t done_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t total_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point save_at_ ABSL_GUARDED_BY(mutex_) = Clock::now() + kSaveInterval;
  int columns_tensor_ ABSL_GUARDED_BY(mutex_) = -1;
  std::shared_ptr<const std::vector<float>> columns_ ABSL_GUARDED_BY(mutex_) = std::make_shared<std::vector<float>>();
};

}  // namespace

Status WriteOutput(const Source& source, const Output& output, const Importance& importance, int threads,
                   const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const PartialOutput partial_output,
                   PartialOutput::Open(output, JobHashOf(source, output, importance)));
  Writer writer(source, output, importance, partial_output, progress);
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) worker = std::jthread(&Writer::Work, &writer);
  workers.clear();
  const Status status = writer.status().ok() ? source.CheckUnchanged() : writer.status();
  if (status.ok()) return partial_output.Publish();
  // With a bad input, resuming would only fail again. After a disk failure, only the last saved progress can be
  // trusted.
  if (absl::IsInvalidArgument(status)) partial_output.Discard();
  if (absl::IsCancelled(status)) RETURN_IF_ERROR(partial_output.Save(writer.DoneTasks()));
  return status;
}

}  // namespace caravan::model::quantizer
