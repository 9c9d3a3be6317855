#include "worker/group/exchange.h"

#include <algorithm>
#include <numeric>

#include "proto/group.h"
#include "worker/group/mesh.h"

namespace caravan {
namespace {

constexpr size_t kRoundValues = kRoundBytes / sizeof(float);

// One more hop takes about as long as sending this much.
constexpr size_t kHopBytes = size_t{64} << 10;

enum class Kind { kAddWhole, kAddPiece, kShareSums, kGatherToAll, kGatherToLeader };

// Tells a round from those of any other call that a member out of step might be making.
uint64_t Purpose(Kind kind, size_t values) { return values << 8 | static_cast<uint64_t>(kind); }

// By member.
using Pieces = std::array<std::span<float>, kMostMembers>;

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
      : mesh_(member, std::move(pipes), sent_bytes), inbox_(new float[size() * kRoundValues]) {}

  int member() const override { return mesh_.member(); }
  int size() const override { return mesh_.size(); }

  // Either everyone sends everyone all its values, or each member adds up one piece and hands the sums round, which
  // takes a second hop but sends less. Both add each value in the same order.
  Status Add(std::span<float> values) override {
    const size_t members = size();
    const bool whole = values.size_bytes() * (members - 1) * (members - 2) / members <= kHopBytes;
    const size_t stride = whole ? kRoundValues : members * kRoundValues;
    size_t begin = 0;
    do {
      const std::span<float> batch = values.subspan(begin, std::min(stride, values.size() - begin));
      Pieces pieces;
      for (size_t i = 0; i < members; ++i) {
        const size_t first = batch.size() * i / members;
        pieces[i] = whole ? batch : batch.subspan(first, batch.size() * (i + 1) / members - first);
      }
      RETURN_IF_ERROR(AddOwnPiece(Purpose(whole ? Kind::kAddWhole : Kind::kAddPiece, values.size()), pieces));
      if (!whole) RETURN_IF_ERROR(Share(Purpose(Kind::kShareSums, values.size()), pieces, Audience::kAll));
      begin += stride;
    } while (begin < values.size());
    return OkStatus();
  }

  Status Gather(std::span<float> whole, std::span<const size_t> counts, Audience audience) override {
    CARAVAN_CHECK(std::ssize(counts) == size() && std::reduce(counts.begin(), counts.end()) == whole.size());
    Pieces pieces;
    for (size_t i = 0, begin = 0; i < counts.size(); begin += counts[i++]) pieces[i] = whole.subspan(begin, counts[i]);
    const Kind kind = audience == Audience::kAll ? Kind::kGatherToAll : Kind::kGatherToLeader;
    return Share(Purpose(kind, whole.size()), pieces, audience);
  }

  void Abort() override { mesh_.Break(); }

 private:
  // Sends each member this one's terms of its piece, and adds theirs to this one's.
  Status AddOwnPiece(uint64_t purpose, const Pieces& pieces) {
    const std::span<float> own = pieces[member()];
    Pieces terms;
    Trades trades;
    for (int i = 0; i < size(); ++i) {
      terms[i] = i == member() ? own : std::span(&inbox_[i * own.size()], own.size());
      trades[i] = {.out = pieces[i], .in = terms[i]};
    }
    RETURN_IF_ERROR(mesh_.Round(purpose, trades));
    AddInOrder(std::span(terms).first(size()), own);
    return OkStatus();
  }

  Status Share(uint64_t purpose, const Pieces& pieces, Audience audience) {
    const auto listens = [&](int who) { return audience == Audience::kAll || who == 0; };
    Trades trades;
    for (int i = 0; i < size(); ++i) {
      if (listens(i)) trades[i].out = pieces[member()];
      if (listens(member())) trades[i].in = pieces[i];
    }
    return mesh_.Round(purpose, trades);
  }

  Mesh mesh_;
  const std::unique_ptr<float[]> inbox_;  // not cleared, so that only what large steps use becomes resident
};

}  // namespace

std::unique_ptr<Exchange> ExchangeOver(int member, std::vector<std::unique_ptr<Pipe>> pipes,
                                       std::atomic<int64_t>* sent_bytes) {
  CARAVAN_CHECK(member >= 0 && member < std::ssize(pipes) && std::ssize(pipes) <= kMostMembers);
  return std::make_unique<MeshExchange>(member, std::move(pipes), sent_bytes);
}

}  // namespace caravan
