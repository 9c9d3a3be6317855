#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "proto/group.h"
#include "worker/group/pipe.h"

namespace caravan::worker {
namespace {

// Processors prefetch cache lines in pairs, so avoiding false sharing takes two lines.
constexpr size_t kCacheLinePairBytes = 128;

// A call moves at most this much, so that the reader can start on it while the writer copies more.
constexpr size_t kStrideBytes = proto::kRingBytes / 8;

// The half of the shared memory that one end writes. It starts zeroed. All accesses to the atomics are sequentially
// consistent, so no wake-up is lost: a sleeper sets `asleep` and then reads the counts, while its peer raises a count
// and then reads `asleep`, and at least one sees the other's write.
struct End {
  alignas(kCacheLinePairBytes) std::atomic<uint64_t> written;  // bytes written to this end's ring
  alignas(kCacheLinePairBytes) std::atomic<uint64_t> read;     // bytes read from the peer's ring
  alignas(kCacheLinePairBytes) std::atomic<bool> asleep;       // cleared by whoever wakes it
  alignas(kCacheLinePairBytes) std::array<std::byte, proto::kRingBytes> ring;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free, "or it would not work between processes");

constexpr size_t kMemoryBytes = 2 * sizeof(End);

class MemoryPipe final : public Pipe {
 public:
  MemoryPipe(Descriptor socket, End* ends, bool first)
      : Pipe(std::move(socket)), ends_(ends), own_(ends[first ? 0 : 1]), peer_(ends[first ? 1 : 0]) {}

  ~MemoryPipe() override { munmap(ends_, kMemoryBytes); }

  std::optional<size_t> Send(std::span<iovec> parts) override {
    if (hung_up_) return std::nullopt;
    return Move(parts, own_.written, peer_.read + proto::kRingBytes,
                [&](std::byte* part, size_t at, size_t count) { std::memcpy(&own_.ring[at], part, count); });
  }

  // What the peer wrote before it hung up can still be read.
  std::optional<size_t> Receive(std::span<iovec> parts) override {
    const size_t moved = Move(parts, own_.read, peer_.written, [&](std::byte* part, size_t at, size_t count) {
      std::memcpy(part, &peer_.ring[at], count);
    });
    if (moved == 0 && hung_up_) return std::nullopt;
    return moved;
  }

  pollfd PrepareWait(bool /*sending*/, bool /*receiving*/) override {
    own_.asleep = true;
    return {socket_.get(), POLLIN};
  }

  void FinishWait(const pollfd& polled) override {
    own_.asleep = false;
    std::array<char, 64> wakeups;
    if (polled.revents != 0 && !BytesMoved(recv(socket_.get(), wakeups.data(), wakeups.size(), 0))) hung_up_ = true;
  }

  bool shares_memory() const override { return true; }

 private:
  // Copies bytes and advances `cursor` towards `limit`. `copy` stays within the ring and `parts` even if the peer has
  // corrupted the counts.
  template <class Copy>
  size_t Move(std::span<iovec> parts, std::atomic<uint64_t>& cursor, uint64_t limit, const Copy& copy) {
    const uint64_t start = cursor;
    const size_t max_bytes = std::min<uint64_t>(limit - start, kStrideBytes);
    size_t moved = 0;
    for (const iovec& part : parts) {
      for (size_t done = 0; done < part.iov_len && moved < max_bytes;) {
        const size_t at = (start + moved) % proto::kRingBytes;
        const size_t count = std::min({part.iov_len - done, max_bytes - moved, proto::kRingBytes - at});
        copy(static_cast<std::byte*>(part.iov_base) + done, at, count);
        done += count;
        moved += count;
      }
    }
    if (moved == 0) return 0;
    cursor = start + moved;
    if (peer_.asleep && peer_.asleep.exchange(false)) send(socket_.get(), "", 1, MSG_NOSIGNAL);
    return moved;
  }

  End* const ends_;
  End& own_;
  End& peer_;
  bool hung_up_ = false;
};

}  // namespace

StatusOr<Descriptor> CreatePipeMemory() {
  constexpr std::string_view kAction = "cannot create shared memory";
  ASSIGN_OR_RETURN(Descriptor memory, Descriptor::Adopt(memfd_create("caravan-group", MFD_CLOEXEC), kAction));
  if (ftruncate(memory.get(), kMemoryBytes) != 0) return SystemError(kAction);
  return memory;
}

StatusOr<std::unique_ptr<Pipe>> OpenMemoryPipe(Descriptor socket, const Descriptor& memory, bool first) {
  struct stat info {};
  if (fstat(memory.get(), &info) != 0 || info.st_size != kMemoryBytes) {
    return Invalid("its shared memory has {} bytes, not {}", info.st_size, kMemoryBytes);
  }
  void* mapped = mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.get(), 0);
  if (mapped == MAP_FAILED) return SystemError("cannot map shared memory");
  return std::make_unique<MemoryPipe>(std::move(socket), static_cast<End*>(mapped), first);
}

}  // namespace caravan::worker
