#include "cli/measure/divergence.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "base/system/environment.h"
#include "kernels/quantize/quantize.h"
#include "model/quantize/destination.h"

namespace caravan::cli {
namespace {

// Logits are clamped at this distance below the maximum, where the probability is already 0.
constexpr float kMinLogit = -1000;

const kernels::Format& StoredFormat() { return *kernels::FindFormat("F16"); }

}  // namespace

Estimate MeanOf(std::span<const double> samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {mean, count > 1 ? std::sqrt(squares / (count - 1) / count) : 0};
}

Estimate PerplexityOf(std::span<const double> logprobs) {
  const Estimate logprob = MeanOf(logprobs);
  const double perplexity = std::exp(-logprob.mean);
  return {perplexity, perplexity * logprob.error};
}

double Divergence(std::span<const float> reference, std::span<const float> logits) {
  CARAVAN_CHECK(reference.size() == logits.size());
  const float reference_top = std::ranges::max(reference), top = std::ranges::max(logits);
  double reference_total = 0, total = 0, gaps = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    const double expected = reference[i] - reference_top, got = logits[i] - top, share = std::exp(expected);
    reference_total += share;
    total += std::exp(got);
    gaps += share * (expected - got);
  }
  return std::max(gaps / reference_total + std::log(total / reference_total), 0.0);
}

StatusOr<LogitStore> LogitStore::Create(int64_t rows, int vocabulary) {
  // Avoid /tmp, which is often in RAM that the models need.
  const std::filesystem::path parent = Variable("TMPDIR", "/var/tmp");
  constexpr std::string_view kPlace = "the reference's logits go to $TMPDIR, and --chunks makes them fewer";
  RETURN_IF_ERROR(At(kPlace, model::quantizer::CheckDiskSpace(parent, rows * StoredFormat().RowBytes(vocabulary))));
  std::string folder = parent / "caravan-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return At(kPlace, SystemError("cannot write in " + parent.string()));
  StatusOr<File> file = File::OpenToWrite(folder + "/logits");
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  LogitStore store;
  ASSIGN_OR_RETURN(store.file_, std::move(file));
  store.vocabulary_ = vocabulary;
  return store;
}

Status LogitStore::Put(int64_t row, std::span<const float> logits) const {
  CARAVAN_CHECK(std::ssize(logits) == vocabulary_);
  const float top = std::ranges::max(logits);
  std::vector<float> lowered(logits.begin(), logits.end());
  for (float& logit : lowered) logit = std::max(logit - top, kMinLogit);
  std::string bytes(StoredFormat().RowBytes(vocabulary_), 0);
  if (!kernels::QuantizeRow(StoredFormat(), lowered, reinterpret_cast<std::byte*>(bytes.data()))) {
    return Invalid("the reference's logits are not finite");
  }
  return file_.WriteAt(row * std::ssize(bytes), bytes);
}

StatusOr<std::vector<float>> LogitStore::Get(int64_t row) const {
  std::string bytes(StoredFormat().RowBytes(vocabulary_), 0);
  RETURN_IF_ERROR(file_.ReadAt(row * std::ssize(bytes), bytes));
  return kernels::DecodeMatrix({&StoredFormat(), 1, vocabulary_, reinterpret_cast<const std::byte*>(bytes.data())});
}

}  // namespace caravan::cli
