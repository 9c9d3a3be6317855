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

namespace caravan {
namespace {

// Processors fetch cache lines in pairs.
constexpr size_t kApart = 128;

// A reader can start on this much while the writer copies the next.
constexpr size_t kStrideBytes = kRingBytes / 8;

// What one end writes. It starts as zeros. All accesses to the atomics are sequentially consistent: a sleeper sets
// `asleep` and then reads the counts, its peer raises a count and then reads `asleep`, and so one of them sees the
// other.
struct End {
  alignas(kApart) std::atomic<uint64_t> written;  // to its own ring
  alignas(kApart) std::atomic<uint64_t> read;     // from the other's
  alignas(kApart) std::atomic<bool> asleep;       // cleared by whoever wakes it
  alignas(kApart) std::array<std::byte, kRingBytes> ring;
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
    return Move(parts, own_.written, peer_.read + kRingBytes,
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

  pollfd Doze(bool /*sending*/, bool /*receiving*/) override {
    own_.asleep = true;
    return {socket_.get(), POLLIN};
  }

  void Rise(const pollfd& polled) override {
    own_.asleep = false;
    std::array<char, 64> knocks;
    if (polled.revents != 0 && !BytesMoved(recv(socket_.get(), knocks.data(), knocks.size(), 0))) hung_up_ = true;
  }

  bool shares_memory() const override { return true; }

 private:
  // Advances `cursor` towards `limit`. Whatever the peer has done to either, `copy` stays within the ring and the
  // parts.
  template <class Copy>
  size_t Move(std::span<iovec> parts, std::atomic<uint64_t>& cursor, uint64_t limit, const Copy& copy) {
    const uint64_t start = cursor;
    const size_t most = std::min<uint64_t>(limit - start, kStrideBytes);
    size_t moved = 0;
    for (const iovec& part : parts) {
      for (size_t done = 0; done < part.iov_len && moved < most;) {
        const size_t at = (start + moved) % kRingBytes;
        const size_t count = std::min({part.iov_len - done, most - moved, kRingBytes - at});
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
  struct stat facts {};
  if (fstat(memory.get(), &facts) != 0 || facts.st_size != kMemoryBytes) {
    return Invalid("its shared memory has {} bytes, not {}", facts.st_size, kMemoryBytes);
  }
  void* mapped = mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.get(), 0);
  if (mapped == MAP_FAILED) return SystemError("cannot map shared memory");
  return std::make_unique<MemoryPipe>(std::move(socket), static_cast<End*>(mapped), first);
}

}  // namespace caravan
