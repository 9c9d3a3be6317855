#include "worker/group/exchange.h"

#include <algorithm>
#include <numeric>

#include "proto/group.h"
#include "worker/group/mesh.h"

namespace caravan::worker {
namespace {

constexpr size_t kRoundValues = proto::kRoundBytes / sizeof(float);

// An extra network hop takes about as long as sending this many bytes.
constexpr size_t kHopBytes = size_t{64} << 10;

enum class Kind { kDirectAllReduce, kReduceScatter, kAllGatherSums, kAllGather, kGatherToLeader };

// Returns a tag that identifies the call, so that a member that is making a different one is detected.
uint64_t TagOf(Kind kind, size_t values) { return values << 8 | static_cast<uint64_t>(kind); }

// Indexed by member.
using Pieces = std::array<std::span<float>, kMaxGroupSize>;

// sum = ((terms[0] + terms[1]) + terms[2]) + ..., where `sum` may be one of the terms.
void AddInOrder(std::span<const std::span<float>> terms, std::span<float> sum) {
  std::array<float, 1024> block;
  for (size_t begin = 0; begin < sum.size(); begin += block.size()) {
    const size_t count = std::min(block.size(), sum.size() - begin);
    std::copy_n(&terms.front()[begin], count, block.data());
    for (const std::span<float> term : terms.subspan(1)) {
      const float* addend = &term[begin];
      for (size_t i = 0; i < count; ++i) block[i] += addend[i];
    }
    std::copy_n(block.data(), count, &sum[begin]);
  }
}

class MeshExchange final : public Exchange {
 public:
  MeshExchange(int member, std::vector<std::unique_ptr<Pipe>> pipes, std::atomic<int64_t>* sent_bytes)
      : mesh_(member, std::move(pipes), sent_bytes), received_(new float[size() * kRoundValues]) {}

  int member() const override { return mesh_.member(); }
  int size() const override { return mesh_.size(); }

  // A small all-reduce is direct: every member sends all its values to every other. A large one is a reduce-scatter and
  // then an all-gather, which takes a second hop but sends fewer bytes. Both add each value in the same order.
  Status Add(std::span<float> values) override {
    const size_t members = size();
    const bool direct = values.size_bytes() * (members - 1) * (members - 2) / members <= kHopBytes;
    const size_t stride = direct ? kRoundValues : members * kRoundValues;
    size_t begin = 0;
    do {
      const std::span<float> batch = values.subspan(begin, std::min(stride, values.size() - begin));
      Pieces pieces;
      for (size_t i = 0; i < members; ++i) {
        const size_t first = batch.size() * i / members;
        pieces[i] = direct ? batch : batch.subspan(first, batch.size() * (i + 1) / members - first);
      }
      RETURN_IF_ERROR(
          ReduceScatter(TagOf(direct ? Kind::kDirectAllReduce : Kind::kReduceScatter, values.size()), pieces));
      if (!direct) RETURN_IF_ERROR(GatherPieces(TagOf(Kind::kAllGatherSums, values.size()), pieces, Audience::kAll));
      begin += stride;
    } while (begin < values.size());
    return OkStatus();
  }

  Status Gather(std::span<float> whole, std::span<const size_t> counts, Audience audience) override {
    CARAVAN_CHECK(std::ssize(counts) == size() && std::reduce(counts.begin(), counts.end()) == whole.size());
    Pieces pieces;
    for (size_t i = 0, begin = 0; i < counts.size(); begin += counts[i++]) pieces[i] = whole.subspan(begin, counts[i]);
    const Kind kind = audience == Audience::kAll ? Kind::kAllGather : Kind::kGatherToLeader;
    return GatherPieces(TagOf(kind, whole.size()), pieces, audience);
  }

  void Abort() override { mesh_.Abort(); }

 private:
  // Sends each member this member's values for its piece, and sums the values received for this member's own piece.
  Status ReduceScatter(uint64_t tag, const Pieces& pieces) {
    const std::span<float> own = pieces[member()];
    Pieces terms;
    BuffersByPeer buffers;
    for (int i = 0; i < size(); ++i) {
      terms[i] = i == member() ? own : std::span(&received_[i * own.size()], own.size());
      buffers[i] = {.out = pieces[i], .in = terms[i]};
    }
    RETURN_IF_ERROR(mesh_.Round(tag, buffers));
    AddInOrder(std::span(terms).first(size()), own);
    return OkStatus();
  }

  Status GatherPieces(uint64_t tag, const Pieces& pieces, Audience audience) {
    const auto receives = [&](int who) { return audience == Audience::kAll || who == 0; };
    BuffersByPeer buffers;
    for (int i = 0; i < size(); ++i) {
      if (receives(i)) buffers[i].out = pieces[member()];
      if (receives(member())) buffers[i].in = pieces[i];
    }
    return mesh_.Round(tag, buffers);
  }

  Mesh mesh_;
  const std::unique_ptr<float[]> received_;  // uninitialized, so pages become resident only when used
};

}  // namespace

std::unique_ptr<Exchange> ExchangeOver(int member, std::vector<std::unique_ptr<Pipe>> pipes,
                                       std::atomic<int64_t>* sent_bytes) {
  CARAVAN_CHECK(member >= 0 && member < std::ssize(pipes) && std::ssize(pipes) <= kMaxGroupSize);
  return std::make_unique<MeshExchange>(member, std::move(pipes), sent_bytes);
}

}  // namespace caravan::worker
