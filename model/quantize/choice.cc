#include "model/quantize/choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/quantize/quantize.h"

namespace caravan::model::quantizer {
namespace {

// The formats that are more accurate than any other of the same size or less, in ascending order of size. The first
// list is for rows of a multiple of 256 values, and the second for all other rows.
constexpr std::string_view kLongRowFormats[] = {"Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K", "Q8_0", "BF16"};
constexpr std::string_view kShortRowFormats[] = {"IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "BF16"};

// The binary search for the largest budget stops when its interval is this many times smaller than at the start.
constexpr int64_t kBudgetSteps = 1 << 14;

double BitsOf(const kernels::Format& format) { return 8.0 * format.block_bytes / format.block_values; }

bool IsMatrix(WeightRole role) { return role != WeightRole::kVector && role != WeightRole::kRouter; }

// Returns `format`, or the tensor's lossless format if that is no larger, since more bits would gain nothing.
const kernels::Format* AtMostLossless(const kernels::Format& format, const TensorConversion& conversion) {
  const kernels::Format* usable = FormatForRows(format, Stack(conversion).cols);
  const kernels::Format* lossless = LosslessFormat(conversion);
  return lossless != nullptr && BitsOf(*lossless) <= BitsOf(*usable) ? lossless : usable;
}

Candidates::Item ItemOf(const kernels::Format* format, const TensorConversion& conversion) {
  return {format, Stack(conversion).Bytes(*format),
          format == LosslessFormat(conversion) ? 0 : std::pow(4.0, -BitsOf(*format))};
}

Candidates CandidatesOf(const TensorConversion& conversion, double max_bits) {
  const kernels::Format* lossless = LosslessFormat(conversion);
  const bool long_rows = Stack(conversion).cols % kernels::FindFormat(kLongRowFormats[0])->block_values == 0;
  Candidates candidates;
  for (const std::string_view name :
       long_rows ? std::span(kLongRowFormats) : std::span<const std::string_view>(kShortRowFormats)) {
    const kernels::Format* format = kernels::FindFormat(name);
    if (lossless != nullptr && BitsOf(*format) >= BitsOf(*lossless)) break;
    if (BitsOf(*format) <= max_bits) candidates.items.push_back(ItemOf(format, conversion));
  }
  if (lossless != nullptr && BitsOf(*lossless) <= max_bits) candidates.items.push_back(ItemOf(lossless, conversion));
  return candidates;
}

Formats EachTensor(const Source& source,
                   const std::function<const kernels::Format*(const TensorConversion&, bool expert)>& choose) {
  Formats formats;
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const WeightRole role = source.role(tensor);
    formats.push_back(IsMatrix(role) ? choose(source.tensors()[tensor], role == WeightRole::kExpert)
                                     : kernels::FindFormat("F32"));
  }
  return formats;
}

// Returns the smallest formats that may be combined with routed experts in the format `experts`.
Formats MinimumFormats(const Source& source, const kernels::Format& experts) {
  const kernels::Format& least = *kernels::FindFormat("Q4_K");
  const kernels::Format& others = BitsOf(experts) > BitsOf(least) ? experts : least;
  return EachTensor(source, [&](const TensorConversion& conversion, bool expert) {
    return AtMostLossless(expert ? experts : others, conversion);
  });
}

bool HaveSameExperts(const Source& source, const Formats& one, const Formats& other) {
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    if (source.role(tensor) == WeightRole::kExpert && one[tensor] != other[tensor]) return false;
  }
  return true;
}

int64_t BytesOf(const std::vector<Candidates>& candidates, bool largest) {
  int64_t bytes = 0;
  for (const Candidates& tensor : candidates) bytes += (largest ? tensor.items.back() : tensor.items.front()).bytes;
  return bytes;
}

}  // namespace

StatusOr<const kernels::Format*> FindMatrixFormat(std::string_view name) {
  const kernels::Format* format = kernels::FindFormat(name);
  if (format != nullptr && format->block_values == 1) return format;
  const StatusOr<const kernels::Format*> quantized = kernels::FindQuantizedFormat(name);
  if (quantized.ok()) return quantized;
  return Invalid("{}, F32, F16, BF16", Message(quantized.status()));
}

const kernels::Format* FormatForRows(const kernels::Format& format, int cols) {
  if (cols % format.block_values == 0) return &format;
  return kernels::FindFormat(std::ranges::min(kShortRowFormats, {}, [&](std::string_view name) {
    return std::abs(BitsOf(*kernels::FindFormat(name)) - BitsOf(format));
  }));
}

Formats UniformFormats(const Source& source, const kernels::Format& type, const kernels::Format* experts) {
  return EachTensor(source, [&](const TensorConversion& conversion, bool expert) {
    return FormatForRows(expert && experts != nullptr ? *experts : type, Stack(conversion).cols);
  });
}

Formats Choices::Smallest() const {
  Formats formats;
  for (const Candidates& tensor : candidates) formats.push_back(tensor.items.front().format);
  return formats;
}

Formats Choices::Largest() const {
  Formats formats;
  for (const Candidates& tensor : candidates) formats.push_back(tensor.items.back().format);
  return formats;
}

Choices ListChoices(const Source& source, const kernels::Format* experts, const Fits& fits) {
  Choices choices;
  Formats fixed = experts != nullptr ? UniformFormats(source, *experts, nullptr)
                                     : MinimumFormats(source, *kernels::FindFormat(kLongRowFormats[0]));
  for (size_t index = 1; experts == nullptr && index < std::size(kLongRowFormats) && choices.next.empty(); ++index) {
    Formats larger = MinimumFormats(source, *kernels::FindFormat(kLongRowFormats[index]));
    if (!HaveSameExperts(source, fixed, larger)) (fits(larger).ok() ? fixed : choices.next) = std::move(larger);
  }

  // If the experts are quantized with loss, more than Q8_0 for the other matrices would only slow every token down.
  const Formats lossless =
      EachTensor(source, [](const TensorConversion& conversion, bool) { return LosslessFormat(conversion); });
  const double max_bits = BitsOf(*kernels::FindFormat(HaveSameExperts(source, fixed, lossless) ? "F32" : "Q8_0"));
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const TensorConversion& conversion = source.tensors()[tensor];
    const bool open = IsMatrix(source.role(tensor)) && source.role(tensor) != WeightRole::kExpert;
    choices.candidates.push_back(open ? CandidatesOf(conversion, max_bits)
                                      : Candidates{{ItemOf(fixed[tensor], conversion)}});
  }
  return choices;
}

Formats Choose(const Choices& choices, const Fits& fits) {
  if (fits(choices.Largest()).ok()) return choices.Largest();
  Formats best = choices.Smallest();
  int64_t low = BytesOf(choices.candidates, false), high = BytesOf(choices.candidates, true);
  for (const int64_t step = (high - low) / kBudgetSteps + 1; high - low > step;) {
    const int64_t budget = low + (high - low) / 2;
    Formats formats;
    for (const int item : Allocate(choices.candidates, budget)) {
      formats.push_back(choices.candidates[formats.size()].items[item].format);
    }
    if (formats != best && !fits(formats).ok()) {
      high = budget;
    } else {
      low = budget;
      best = std::move(formats);
    }
  }
  return best;
}

}  // namespace caravan::model::quantizer
