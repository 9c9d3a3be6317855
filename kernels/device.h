// The operations that the forward pass is written in. A device is a worker's cores, or its GPU.
//
// A row's result depends only on that row's inputs and form: never on the other rows, their number, or the number of
// threads. Operations run in order, perhaps later than the call; a failure surfaces in the next call that returns a
// Status. One thread uses a device, and what it hands out must not outlive it.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/inference/device_use.h"
#include "base/inference/sampling.h"
#include "base/inference/token_mask.h"
#include "base/status.h"
#include "kernels/cache.h"
#include "kernels/expert_source.h"
#include "kernels/format.h"
#include "kernels/parameters.h"
#include "kernels/rows.h"

namespace caravan {

// Something that a device holds, in a layout of its own. `Kind` keeps one sort from being passed as another.
template <class Kind>
struct Held {
  virtual ~Held() = default;

  bool copied = false;  // the device no longer needs the bytes that it was given
};
using Weights = Held<struct WeightsKind>;  // one matrix, or one for each head
using Experts = Held<struct ExpertsKind>;

// What a layer remembers of sequences. `storage` has a row for each page or slot, whose bits only this kind of device
// understands: Copy(), Read() and Write() move them unchanged.
template <class Kind>
struct Remembered {
  virtual ~Remembered() = default;

  void StoreIn(std::byte* memory, int count, int64_t bytes_each) {
    const int words = static_cast<int>(bytes_each / int64_t{sizeof(float)});
    storage = {reinterpret_cast<float*>(memory), count, words, words};
  }

  Rows storage;
};
using Cache = Remembered<struct CacheKind>;
using DeltaState = Remembered<struct DeltaStateKind>;

// Floats in the device's memory.
struct Buffer {
  virtual ~Buffer() = default;
  float* data = nullptr;
};

// The consecutive rows of a step that belong to one sequence.
struct SequenceRows {
  int slot = 0;
  int position = 0;  // of the first
  int count = 0;
  std::span<const PageId> pages;
};

struct Batch {
  std::span<const TokenId> tokens;  // one for each row
  std::span<const SequenceRows> sequences;
};

struct Projection {
  const Weights& weights;
  Rows out;
};

struct DeltaInputs {
  Rows query, key, value;  // before their convolutions
  Rows decay;              // before its bias
  Rows beta;               // one for each head, before the sigmoid
};

struct DeltaWeights {
  const float* conv;  // [query, key, value][tap][channel]; the last tap meets the current token
  const float* decay_bias;
  const float* decay_rate;  // exp(A_log), for each head
  float decay_floor;
};

// What to do with one row of logits.
struct Draw {
  const SamplingParams* params = nullptr;
  std::span<const SeenToken> seen;
  int position = 0;                    // of the token to be drawn
  std::optional<TokenId> target;       // score this token instead of drawing one
  const TokenMask* allowed = nullptr;  // if given, the token drawn is one of these
};

// One sequence's tokens, each of which is run as soon as it is drawn.
struct DecodeLoop {
  TokenId token = 0;      // the first to run
  SequenceRows sequence;  // of that token alone, but with the pages of the whole loop
  Draw draw;              // of its successor, without a target or a mask
  int most_draws = 1;
  std::span<const TokenId> end_tokens;  // drawing one ends the loop, as does a failed draw

  // Takes the row that Begin() has named from its embedding to its logits. A device may call it for every token, or
  // record it and replay that, so it always does the same and moves nothing to or from the host.
  std::function<Rows()> forward;

  // Takes each draw once, in order, and may be called with none. Returning false ends the loop within a token or two.
  std::function<bool(std::span<const StatusOr<ScoredToken>>)> drawn;
};

class Streams;

class Device {
 public:
  virtual ~Device() = default;

  // Without the counts of loops, which are for its caller to keep.
  virtual DeviceUse use() const { return {}; }

  // For a library, such as NCCL, that puts work of its own on the device. Null if operations run as they are called.
  virtual Streams* streams() { return nullptr; }

  // Loading. The bytes of matrices must stay valid for as long as the result, unless that is `copied`.

  virtual StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t floats) = 0;
  // `precision` is that of the products with these weights: a router's is always kFloat.
  virtual StatusOr<std::unique_ptr<Weights>> Place(std::span<const Matrix> matrices, Precision precision) = 0;
  // For Embed() alone, which reads so little that a GPU leaves the table in RAM.
  virtual StatusOr<std::unique_ptr<Weights>> PlaceTable(const Matrix& table) {
    return Place({&table, 1}, Precision::kFloat);
  }
  virtual StatusOr<std::unique_ptr<Experts>> PlaceExperts(std::unique_ptr<ExpertSource> source,
                                                          Precision precision) = 0;
  virtual StatusOr<std::unique_ptr<Cache>> NewCache(const CacheShape& shape, int pages) = 0;
  virtual StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots) = 0;

  // Moving activations. Host memory holds rows without gaps.

  virtual void Write(std::span<const float> host, Rows out) = 0;
  virtual Status Read(Rows in, std::span<float> host) = 0;
  virtual void Copy(Rows in, Rows out) = 0;
  virtual void Zero(Rows out) = 0;
  virtual void Gather(Rows in, std::span<const int> rows, Rows out) = 0;

  // Says whose the rows are, to Embed, Rotate, Attend and Delta, until the next call. `batch` stays valid until then.
  virtual void Begin(const Batch& batch) = 0;

  // Arithmetic. `in` and `out` may be the same rows where the operation works on values one by one.

  virtual void Embed(const Weights& table, Rows out) = 0;

  // Each head is normalized apart, and has the gains at `gain + head * gain_stride`.
  virtual void RmsNorm(Heads in, const float* gain, int gain_stride, float epsilon, Heads out) = 0;

  // out = weights * in, for several matrices that share their input.
  virtual void Project(Rows in, std::initializer_list<Projection> projections) = 0;

  // out += weights * in
  virtual void ProjectAdd(Rows in, const Weights& weights, Rows out) = 0;

  // out[h] = weights[h] * in[h]
  virtual void ProjectHeads(Heads in, const Weights& weights, Heads out) = 0;

  // out = activation(gate * in, up * in)
  virtual void ProjectGated(Rows in, const Weights& gate, const Weights& up, Activation activation, Rows out) = 0;

  // Chooses each row's experts by `scores`, the router's output, and `bias`, which may be null. Adds their weighted
  // outputs to `out`, but for those that `experts` lacks: it starts at routing.first_held, and is not empty.
  virtual void AddExperts(Rows in, Rows scores, const float* bias, const Routing& routing, Experts& experts,
                          Activation activation, Rows out) = 0;

  // Says early what AddExperts() will be given, so that experts on a disk are read during the work in between.
  virtual void ExpectExperts(Rows /*scores*/, const float* /*bias*/, const Routing& /*routing*/, Experts& /*experts*/) {
  }

  // Applies the device's Rope to the start of each head, and copies the rest.
  virtual void Rotate(Heads in, Heads out) = 0;

  // Stores each row's keys and values (ignored by a latent cache), then attends to its position and all earlier ones.
  virtual void Attend(Heads queries, Heads keys, Heads values, float scale, Cache& cache, Heads out) = 0;

  // Runs the delta rule over each sequence's rows in turn. A sequence at position 0 starts from a zero state.
  virtual void Delta(const DeltaInputs& in, const DeltaWeights& weights, DeltaState& state, Rows out) = 0;

  // values *= sigmoid(gate)
  virtual void Gate(Rows gate, Rows values) = 0;

  // The average of a row's entries, weighted by softmax(score . entry / rms(entry)).
  virtual void MixBank(Heads entries, const float* score, float epsilon, Rows out) = 0;

  // One result for each row, which fails if its logits are not finite. May overwrite `logits`.
  virtual StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(Rows logits, std::span<const Draw> draws) = 0;

  // Runs the whole loop without the host, with the results of Begin() and Sample() for each token. Returns false, with
  // nothing done, if it cannot.
  virtual StatusOr<bool> Loop(const DecodeLoop& /*loop*/) { return false; }
};

}  // namespace caravan
