// Sends matrices to a GPU and lays them out there. Threads fill one pinned buffer while another crosses the bus.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/inference/types.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/memory.h"
#include "kernels/format.h"

namespace caravan::kernels::cuda {

// Matrices of one format and shape, one after another in a GPU's memory.
struct GpuMatrices {
  const Format* format = nullptr;
  Precision precision = Precision::kFast;  // kFloat: rows of float32; otherwise tiles
  int rows = 0;
  int cols = 0;
  int64_t matrix_bytes = 0;
  std::byte* data = nullptr;

  static GpuMatrices Like(const Matrix& matrix, Precision precision) {
    return {matrix.format, precision, matrix.rows, matrix.cols,
            PlacedBytes(*matrix.format, matrix.rows, matrix.cols, precision)};
  }

  bool Fits(const Matrix& matrix) const {
    return matrix.format == format && matrix.rows == rows && matrix.cols == cols;
  }
};

class Uploader {
 public:
  Uploader(Gpu& gpu, int threads) : queue_(gpu.queue), pool_(threads), gpu_buffer_(gpu) {}

  // Makes `matrix` the one at `index` of `placed`. Its bytes must stay valid until Send(). Failures go to the queue.
  void Add(const Matrix& matrix, const GpuMatrices& placed, int index);

  // Launches that are recorded after this see the matrices.
  void Send();

 private:
  struct Piece {
    const std::byte* source;
    int64_t offset, bytes;
  };
  struct Part {
    GpuMatrices placed;  // of its rows
    int64_t values_at, scales_at;
    int scale_row;
  };
  struct Buffer {
    PinnedMemory memory;
    Event sent;
  };

  int64_t Pack(const std::byte* source, int64_t bytes);
  Status Transfer();

  Queue& queue_;
  cpu::ThreadPool pool_;
  Memory gpu_buffer_;
  std::array<Buffer, kUploadBuffers> buffers_;
  int next_buffer_ = 0;

  std::vector<Piece> pieces_;
  std::vector<Part> parts_;
  int64_t packed_bytes_ = 0;
};

}  // namespace caravan::kernels::cuda
