// The operations that the forward pass is written in. A device is a worker's CPU cores, or its GPU.
//
// A row's result depends only on that row's inputs and its Phase: never on the other rows, their number, or the number
// of threads. Operations run in order, perhaps after the call has returned, so a failure is reported by the next call
// that returns a Status. One thread uses a device, and the objects that a device returns must not outlive it.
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

namespace caravan::kernels {

// Constant data in a device's own layout. `Tag` keeps one kind from being passed as another.
template <class Tag>
struct DeviceConstant {
  virtual ~DeviceConstant() = default;
  bool copied = false;  // the device no longer needs the host memory that it was given
};
using Weights = DeviceConstant<struct WeightsTag>;  // one matrix, or one for each head
using Experts = DeviceConstant<struct ExpertsTag>;
using RopeTable = DeviceConstant<struct RopeTableTag>;

// What a layer keeps of its sequences between steps. `storage` has one row for each page or slot. Only this kind of
// device understands a row's bits, but Copy(), Read() and Write() move them unchanged.
template <class Tag>
struct SequenceStorage {
  virtual ~SequenceStorage() = default;

  void SetStorage(std::byte* memory, int count, int64_t bytes_each) {
    const int words = static_cast<int>(bytes_each / int64_t{sizeof(float)});
    storage = {reinterpret_cast<float*>(memory), count, words, words};
  }

  Rows storage;
};
using KvCache = SequenceStorage<struct KvCacheTag>;
using DeltaState = SequenceStorage<struct DeltaStateTag>;

// Floats in the device's memory.
struct Buffer {
  virtual ~Buffer() = default;
  float* data = nullptr;
};

// The consecutive rows of a step that belong to one sequence.
struct SequenceRows {
  int slot = 0;
  int position = 0;  // of the first row
  int count = 0;
  std::span<const PageId> pages;
};

struct Batch {
  std::span<const TokenId> tokens;  // one for each row
  std::span<const SequenceRows> sequences;
};

// One linear layer, and the rows that receive `weights * in + bias`.
struct Projection {
  const Weights& weights;
  Rows out;
  const float* bias = nullptr;  // one value for each output, in the device's memory, or null for none
};

struct AttentionOptions {
  float scale = 1;                         // multiplies the scores before the softmax
  Precision precision = Precision::kFast;  // with kFloat, a GPU keeps the queries and the softmax's weights in float32
};

// Which of a layer's experts a device is given, and how it runs them.
struct ExpertPlacement {
  Precision precision = Precision::kFast;
  int first = 0;        // the layer's number for the first expert given. A member of a group is given only some
  int layer_total = 0;  // the number of experts in the whole layer
  bool in_ram = false;  // a GPU leaves them in RAM: the CPU runs them for decode, and they are streamed for prefill
};

// The experts chosen for each row, best first, and the weights of their outputs. The rows of both have no gaps.
struct ExpertChoices {
  static constexpr float kNone = -1;  // in place of an expert, for a row that uses fewer than the others

  ExpertChoices Slice(int first, int rows) const { return {experts.Slice(first, rows), weights.Slice(first, rows)}; }
  int top_k() const { return experts.width; }

  Rows experts;  // their numbers in the layer. Floats hold those exactly, so they move like any other activations
  Rows weights;
};

// KDA's decay of a channel is exp(floor * sigmoid(rate * (input + bias))).
struct DecayWeights {
  const float* bias;  // for each channel
  const float* rate;  // exp(A_log), for each head
  float floor;
};

struct DeltaInputs {
  Rows query, key, value;  // before their convolutions
  Rows decay;              // the factor by which each key channel of the state shrinks
  Rows beta;               // one for each head, before the sigmoid
};

// What to do with one row of logits.
struct Draw {
  const SamplingParams* params = nullptr;
  std::span<const SeenToken> seen;
  int position = 0;                    // of the token to be sampled
  std::optional<TokenId> target;       // score this token instead of sampling one
  const TokenMask* allowed = nullptr;  // if given, the sampled token is one of these
};

// Decodes several tokens of one sequence, feeding each back as soon as it is sampled.
struct DecodeLoop {
  TokenId token = 0;      // the first input
  SequenceRows sequence;  // of that token alone, but with the pages of the whole loop
  Draw draw;              // of the first output, without a target or a mask
  int max_draws = 1;
  std::span<const TokenId> end_tokens;  // sampling one of these ends the loop, as does a failed draw

  // The forward pass of the row that Begin() has named, from its embedding to its logits. A device may call it for
  // every token, or record it once and replay it. So it must always do the same, and move nothing to or from the host.
  std::function<Rows()> forward;

  // Receives each draw once, in order, and may be called with none. Returning false ends the loop within two tokens.
  std::function<bool(std::span<const StatusOr<ScoredToken>>)> drawn;
};

class Streams;

class Device {
 public:
  virtual ~Device() = default;

  // The device's counters. Those of decode loops are left at zero, for the caller to keep.
  virtual DeviceUse use() const { return {}; }

  // For a library, such as NCCL, that puts its own work on the device. Null if operations run as they are called.
  virtual Streams* streams() { return nullptr; }

  // Loading. A matrix's bytes must stay valid for as long as the result lives, unless the result is `copied`.

  virtual StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t floats) = 0;

  // `precision` is that of the products with these weights: a router's is always kFloat.
  virtual StatusOr<std::unique_ptr<Weights>> Place(std::span<const Matrix> matrices, Precision precision) = 0;

  // An embedding table, for Embed() alone. That reads so little that a GPU leaves the table in RAM.
  virtual StatusOr<std::unique_ptr<Weights>> PlaceTable(const Matrix& table) {
    return Place({&table, 1}, Precision::kFloat);
  }

  // `source` must have at least one expert.
  virtual StatusOr<std::unique_ptr<Experts>> PlaceExperts(std::unique_ptr<ExpertSource> source,
                                                          const ExpertPlacement& placement) = 0;

  // Layers that share a table also share the work of computing its angles in each step.
  virtual StatusOr<std::unique_ptr<RopeTable>> PlaceRope(const Rope& rope) = 0;

  virtual StatusOr<std::unique_ptr<KvCache>> NewKvCache(const CacheShape& shape, int pages) = 0;
  virtual StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots) = 0;

  // Moving activations. Host memory holds rows without gaps.

  virtual void Write(std::span<const float> host, Rows out) = 0;
  virtual Status Read(Rows in, std::span<float> host) = 0;
  virtual void Copy(Rows in, Rows out) = 0;
  virtual void Zero(Rows out) = 0;
  virtual void Gather(Rows in, std::span<const int> rows, Rows out) = 0;

  // Waits for all operations so far, and returns the first failure among them.
  Status Synchronize() { return Read({}, {}); }

  // Tells Embed(), Rotate(), StoreKv(), Attend() and Delta() which token, sequence and position each row is. `batch`
  // must stay valid until the next call.
  virtual void Begin(const Batch& batch) = 0;

  // Operations on each row alone. Where one works value by value, `in` and `out` may be the same rows.

  virtual void Embed(const Weights& table, Rows out) = 0;

  // values *= factor
  virtual void Scale(float factor, Rows values) = 0;

  // values *= sigmoid(gate)
  virtual void Gate(Rows gate, Rows values) = 0;

  // Each head is normalized separately, with the gains at `gain + head * gain_stride`.
  virtual void RmsNorm(Heads in, const float* gain, int gain_stride, float epsilon, Heads out) = 0;

  // Applies RoPE to the start of each head, and copies the rest of the head.
  virtual void Rotate(Heads in, const RopeTable& rope, Heads out) = 0;

  // The average of a row's entries, weighted by softmax(score . entry / rms(entry)).
  virtual void MixBank(Heads entries, const float* score, float epsilon, Rows out) = 0;

  // Matrix products.

  // Runs several projections of the same input as one operation.
  virtual void Project(Rows in, std::initializer_list<Projection> projections) = 0;

  // Adds the projection's result to what its `out` holds.
  virtual void ProjectAdd(Rows in, const Projection& projection) = 0;

  // out[h] = weights[h] * in[h]
  virtual void ProjectHeads(Heads in, const Weights& weights, Heads out) = 0;

  // out = activation(gate * in, up * in)
  virtual void ProjectGated(Rows in, const Weights& gate, const Weights& up, Activation activation, Rows out) = 0;

  // Mixtures of experts.

  // Picks each row's top-k experts from the router's `logits`. `bias`, which may be null, affects only which are
  // picked.
  virtual void Route(Rows logits, const float* bias, const Routing& routing, ExpertChoices out) = 0;

  // Starts to read the chosen experts, if they are on a disk, so that reading overlaps the work before AddExperts().
  virtual void PrefetchExperts(ExpertChoices /*choices*/, Experts& /*experts*/) {}

  // Adds the weighted outputs of each row's chosen experts to `out`. Choices that `experts` lacks are skipped.
  virtual void AddExperts(Rows in, ExpertChoices choices, Experts& experts, Activation activation, Rows out) = 0;

  // Token mixing.

  // Writes each row's keys and values at its position in the cache. A latent cache ignores `values`.
  virtual void StoreKv(Heads keys, Heads values, KvCache& cache) = 0;

  // Each row attends to its own position and all earlier ones, which must have been stored.
  virtual void Attend(Heads queries, const KvCache& cache, const AttentionOptions& options, Heads out) = 0;

  // Turns the output of KDA's decay projection into the factors that Delta() takes, in place.
  virtual void Decay(const DecayWeights& weights, Heads values) = 0;

  // Runs the short convolutions and the delta rule over each sequence's rows in order. A sequence at position 0 starts
  // from a zero state. `conv` is [query, key, value][tap][channel], and its last tap multiplies the current token.
  virtual void Delta(const DeltaInputs& in, const float* conv, DeltaState& state, Rows out) = 0;

  // Sampling.

  // One result for each row, which fails if the row's logits are not finite. May overwrite `logits`.
  virtual StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(Rows logits, std::span<const Draw> draws) = 0;

  // Runs the whole loop without the host, with the same results as Begin() and Sample() for each token. Returns false,
  // having done nothing, if this device cannot.
  virtual StatusOr<bool> Loop(const DecodeLoop& /*loop*/) { return false; }
};

}  // namespace caravan::kernels
