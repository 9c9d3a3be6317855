#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include "base/size.h"

namespace caravan::kernels::cpu {

Status Memory::Reserve(int64_t bytes) {
  if (bytes <= bytes_) return OkStatus();
  Free();
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return SystemError("cannot reserve " + FormatBytes(bytes) + " of memory");
  madvise(data, bytes, MADV_HUGEPAGE);  // only a hint
  data_ = data;
  bytes_ = bytes;
  return OkStatus();
}

void Memory::Free() {
  if (data_ != nullptr) munmap(data_, bytes_);
  data_ = nullptr;
  bytes_ = 0;
}

}  // namespace caravan::kernels::cpu
