// A GPU's memory, within a budget.
#pragma once

#include "base/arithmetic.h"
#include "kernels/cuda/queue/queue.h"

namespace caravan::kernels::cuda {

struct Gpu {
  Queue& queue;
  int64_t budget_bytes;
  int64_t used_bytes = 0;
  int64_t peak_bytes = 0;
};

class Memory {
 public:
  explicit Memory(Gpu& gpu) : gpu_(gpu) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { Free(); }

  // Makes room for `bytes`. Growing waits for the GPU, and loses the contents.
  Status Reserve(int64_t bytes);

  // Reserves scratch for `count` values and returns it. A failure is recorded in the queue, which then drops the
  // launches that would use the memory.
  template <class T = std::byte>
  T* ReserveScratch(int64_t count) {
    gpu_.queue.Fail(Reserve(count * int64_t{sizeof(T)}));
    return reinterpret_cast<T*>(data_);
  }

  std::byte* data() const { return data_; }
  Region region() const { return {data_, bytes_}; }

 private:
  void Free();

  Gpu& gpu_;
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
};

// Computes the offsets of several arrays in one buffer, so that they can be addressed in its host or GPU copy.
class Packing {
 public:
  template <class T>
  struct Array {
    int64_t offset, count;

    T* In(std::byte* base) const { return reinterpret_cast<T*>(base + offset); }
    Region RegionIn(std::byte* base) const { return {In(base), count * int64_t{sizeof(T)}}; }
  };

  template <class T>
  Array<T> Add(int64_t count) {
    const Array<T> array{bytes_, count};
    bytes_ += RoundUp(count * int64_t{sizeof(T)}, 256);
    return array;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace caravan::kernels::cuda
