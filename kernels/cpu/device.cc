#include "kernels/cpu/device.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/routing.h"
#include "kernels/cpu/sampler.h"

namespace caravan::kernels {
namespace {

struct CpuBuffer : Buffer {
  cpu::Memory memory;
};

struct CpuWeights : Weights {
  std::vector<Matrix> matrices;
  Precision precision = Precision::kFast;
};

cpu::Product ProductOf(Rows in, const Weights& weights, Rows out, int index = 0) {
  const auto& placed = static_cast<const CpuWeights&>(weights);
  return {.in = in, .weights = &placed.matrices[index], .precision = placed.precision, .out = out};
}

cpu::Product ProductOf(Rows in, const Projection& projection) {
  cpu::Product product = ProductOf(in, projection.weights, projection.out);
  product.bias = projection.bias;
  return product;
}

// Views host memory as rows with the shape of `like`.
Rows HostRows(std::span<const float> host, const Rows& like) {
  CARAVAN_CHECK(std::ssize(host) == int64_t{like.count} * like.width);
  return {const_cast<float*>(host.data()), like.count, like.width, like.width};
}

}  // namespace

CpuDevice::CpuDevice(const cpu::Isa& isa, int threads)
    : kernels_(isa.kernels), with_avx2_(isa.name != "scalar"), pool_(threads) {}

StatusOr<std::unique_ptr<Device>> MakeCpuDevice(int threads) {
  ASSIGN_OR_RETURN(const cpu::Isa isa, cpu::ChooseIsa());
  return std::make_unique<CpuDevice>(isa, threads);
}

StatusOr<std::unique_ptr<Buffer>> CpuDevice::Allocate(int64_t floats) {
  auto buffer = std::make_unique<CpuBuffer>();
  RETURN_IF_ERROR(buffer->memory.Reserve(floats * int64_t{sizeof(float)}));
  buffer->data = buffer->memory.As<float>();
  return buffer;
}

StatusOr<std::unique_ptr<Weights>> CpuDevice::Place(std::span<const Matrix> matrices, Precision precision) {
  auto weights = std::make_unique<CpuWeights>();
  weights->matrices.assign(matrices.begin(), matrices.end());
  weights->precision = precision;
  return weights;
}

StatusOr<std::unique_ptr<Experts>> CpuDevice::PlaceExperts(std::unique_ptr<ExpertSource> source,
                                                           const ExpertPlacement& placement) {
  auto experts = std::make_unique<cpu::CpuExperts>();
  experts->source = std::move(source);
  experts->placement = placement;
  return experts;
}

void CpuDevice::Write(std::span<const float> host, Rows out) { Copy(HostRows(host, out), out); }

Status CpuDevice::Read(Rows in, std::span<float> host) {
  Copy(in, HostRows(host, in));
  return std::exchange(failure_, OkStatus());
}

void CpuDevice::Copy(Rows in, Rows out) {
  ForEachRow(out, [&](int row) { std::copy_n(in[row], out.width, out[row]); });
}

void CpuDevice::Zero(Rows out) {
  ForEachRow(out, [&](int row) { std::fill_n(out[row], out.width, 0.0F); });
}

void CpuDevice::Gather(Rows in, std::span<const int> rows, Rows out) {
  ForEachRow(out, [&](int row) { std::copy_n(in[rows[row]], out.width, out[row]); });
}

void CpuDevice::Begin(const Batch& batch) {
  batch_ = batch;
  ++batch_number_;
  first_rows_.clear();
  places_.clear();
  for (const SequenceRows& sequence : batch.sequences) {
    first_rows_.push_back(static_cast<int>(places_.size()));
    for (int position = sequence.position; position < sequence.position + sequence.count; ++position) {
      places_.push_back({position, sequence.pages[position / kPageTokens]});
    }
  }
}

void CpuDevice::Embed(const Weights& table, Rows out) {
  const Matrix& matrix = static_cast<const CpuWeights&>(table).matrices.front();
  ForEachRow(out, [&](int row) { DecodeRow(matrix, batch_.tokens[row], std::span(out[row], out.width)); });
}

void CpuDevice::Scale(float factor, Rows values) {
  ForEachRow(values, [&](int row) {
    for (float& value : std::span(values[row], values.width)) value *= factor;
  });
}

void CpuDevice::RmsNorm(Heads in, const float* gain, int gain_stride, float epsilon, Heads out) {
  pool_.ForEachSmall(in.first.count, int64_t{in.count} * in.first.width, [&](int row) {
    for (int head = 0; head < in.count; ++head) {
      kernels_.rms_norm(in[head][row], gain + int64_t{head} * gain_stride, epsilon, in.first.width, out[head][row]);
    }
  });
}

void CpuDevice::Project(Rows in, std::initializer_list<Projection> projections) {
  for (const Projection& projection : projections) products_.Add(ProductOf(in, projection));
  products_.Run();
}

void CpuDevice::ProjectAdd(Rows in, const Projection& projection) {
  cpu::Product product = ProductOf(in, projection);
  product.add = true;
  products_.Add(product);
  products_.Run();
}

void CpuDevice::ProjectHeads(Heads in, const Weights& weights, Heads out) {
  for (int head = 0; head < in.count; ++head) products_.Add(ProductOf(in[head], weights, out[head], head));
  products_.Run();
}

void CpuDevice::ProjectGated(Rows in, const Weights& gate, const Weights& up, Activation activation, Rows out) {
  cpu::Product product = ProductOf(in, gate, out);
  product.up = ProductOf(in, up, out).weights;
  product.activation = activation;
  products_.Add(product);
  products_.Run();
}

void CpuDevice::Route(Rows logits, const float* bias, const Routing& routing, ExpertChoices out) {
  pool_.ForEachSmall(logits.count, 16 * int64_t{logits.width},
                     [&](int row) { cpu::Route(routing, logits[row], bias, out.experts[row], out.weights[row]); });
}

void CpuDevice::PrefetchExperts(ExpertChoices choices, Experts& experts) {
  experts_.Prefetch(choices, static_cast<cpu::CpuExperts&>(experts));
}

void CpuDevice::AddExperts(Rows in, ExpertChoices choices, Experts& experts, Activation activation, Rows out) {
  failure_.Update(experts_.Run(in, choices, static_cast<cpu::CpuExperts&>(experts), activation, out));
}

void CpuDevice::Gate(Rows gate, Rows values) {
  ForEachRow(values, [&](int row) { kernels_.gate(gate[row], values.width, values[row]); });
}

void CpuDevice::MixBank(Heads entries, const float* score, float epsilon, Rows out) {
  const int width = out.width;
  pool_.ForEachSmall(out.count, int64_t{entries.count} * width, [&](int row) {
    std::vector<float> weights(entries.count);
    for (int i = 0; i < entries.count; ++i) {
      const float* entry = entries[i][row];
      const float mean_square = kernels_.dot(entry, entry, width) / static_cast<float>(width);
      weights[i] = kernels_.dot(score, entry, width) / std::sqrt(mean_square + epsilon);
    }
    const float largest = *std::max_element(weights.begin(), weights.end());
    float total = 0;
    for (float& weight : weights) total += weight = std::exp(weight - largest);
    std::fill_n(out[row], width, 0.0F);
    for (int i = 0; i < entries.count; ++i) kernels_.add_scaled(entries[i][row], weights[i] / total, width, out[row]);
  });
}

StatusOr<std::vector<StatusOr<ScoredToken>>> CpuDevice::Sample(Rows logits, std::span<const Draw> draws) {
  RETURN_IF_ERROR(std::exchange(failure_, OkStatus()));
  std::vector<StatusOr<ScoredToken>> results(draws.size());
  ForEachRow(logits,
             [&](int row) { results[row] = SampleRow(std::span(logits[row], logits.width), draws[row], with_avx2_); });
  return results;
}

}  // namespace caravan::kernels
