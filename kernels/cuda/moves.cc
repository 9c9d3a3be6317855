#include "kernels/cuda/moves.h"

#include <algorithm>
#include <cstring>

namespace caravan::kernels::cuda {
namespace {

constexpr int kChunkFloats = 2 << 20;

// Calls `move` with some of the rows, pinned rows of their shape, and where they start among the host's floats.
void ForEachChunk(Queue& queue, const Rows& rows, size_t host_floats, const auto& move) {
  CARAVAN_CHECK(static_cast<int64_t>(host_floats) == int64_t{rows.count} * rows.width);
  if (host_floats == 0) return;
  const int chunk_rows = std::max(kChunkFloats / rows.width, 1);
  for (int first = 0; first < rows.count; first += chunk_rows) {
    const int count = std::min(chunk_rows, rows.count - first);
    auto* pinned = reinterpret_cast<float*>(queue.PinnedScratch(int64_t{sizeof(float)} * count * rows.width));
    move(rows.Slice(first, count), Rows{pinned, count, rows.width, rows.width}, int64_t{first} * rows.width);
  }
}

}  // namespace

void Map(Queue& queue, MapArgs::Kind kind, const Rows& in, const Rows& out, const int* sources) {
  queue.Launch(kMapKernel, {out.count, CeilDiv(out.width, kRowChunk), 1, kRowThreads},
               {ViewOf(in), ViewOf(out), sources, out.width, kind},
               {{in, Region(sources, sources == nullptr ? 0 : int64_t{sizeof(int)} * out.count)}, {out}});
}

void WriteRows(Queue& queue, std::span<const float> host, const Rows& out, MapArgs::Kind kind) {
  ForEachChunk(queue, out, host.size(), [&](const Rows& rows, const Rows& pinned, int64_t first) {
    std::copy_n(&host[first], int64_t{rows.count} * rows.width, pinned.data);
    Map(queue, kind, pinned, rows);
  });
}

Status ReadRows(Queue& queue, const Rows& in, std::span<float> host) {
  ForEachChunk(queue, in, host.size(), [&](const Rows& rows, const Rows& pinned, int64_t first) {
    Map(queue, MapArgs::Kind::kCopy, rows, pinned);
    queue.Drain();
    std::copy_n(pinned.data, int64_t{rows.count} * rows.width, &host[first]);
  });
  return queue.Finish();
}

void CopyBytes(Queue& queue, const std::byte* in, std::byte* out, int64_t bytes) {
  const auto row = [words = static_cast<int>(bytes / 4)](const std::byte* data) {
    return Rows{reinterpret_cast<float*>(const_cast<std::byte*>(data)), 1, words, words};
  };
  Map(queue, MapArgs::Kind::kCopy, row(in), row(out));
}

}  // namespace caravan::kernels::cuda
