#pragma once

#include <cstddef>
#include <cstdint>

#include "base/status.h"

namespace caravan::kernels::cpu {

// Zeroed, page-aligned memory that takes no room until it is touched.
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { Free(); }

  // Makes room for `bytes`. Growing loses the contents.
  Status Reserve(int64_t bytes);

  // Reserves scratch for `count` values and returns it. The memory plan has counted it, so a failure aborts.
  template <class T>
  T* ReserveScratch(int64_t count) {
    CARAVAN_CHECK(Reserve(count * int64_t{sizeof(T)}).ok());
    return As<T>();
  }

  template <class T>
  T* As() const {
    return static_cast<T*>(data_);
  }

 private:
  void Free();

  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace caravan::kernels::cpu
