#include "model/quantize/choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/quantize/quantize.h"

namespace caravan::model::quantizer {
namespace {

// The formats that no other of their size or less beats, for rows of a multiple of 256 values and for the rest.
constexpr std::string_view kLongRowLadder[] = {"Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K", "Q8_0", "BF16"};
constexpr std::string_view kShortRowLadder[] = {"IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "BF16"};

// The search for the largest budget ends at this share of its range.
constexpr int64_t kBudgetSteps = 1 << 14;

double BitsOf(const kernels::Format& format) { return 8.0 * format.block_bytes / format.block_values; }

bool IsMatrix(WeightRole role) { return role != WeightRole::kVector && role != WeightRole::kRouter; }

// Growing beyond the format that keeps a tensor as it is gains nothing.
const kernels::Format* AtMostKept(const kernels::Format& format, const Recipe& recipe) {
  const kernels::Format* held = FormatForRows(format, Stack(recipe).cols);
  const kernels::Format* kept = KeptFormat(recipe);
  return kept != nullptr && BitsOf(*kept) <= BitsOf(*held) ? kept : held;
}

Menu::Item ItemOf(const kernels::Format* format, const Recipe& recipe) {
  return {format, Stack(recipe).Bytes(*format), format == KeptFormat(recipe) ? 0 : std::pow(4.0, -BitsOf(*format))};
}

Menu MenuOf(const Recipe& recipe, double most_bits) {
  const kernels::Format* kept = KeptFormat(recipe);
  const bool long_rows = Stack(recipe).cols % FindFormat(kLongRowLadder[0])->block_values == 0;
  Menu menu;
  for (const std::string_view name :
       long_rows ? std::span(kLongRowLadder) : std::span<const std::string_view>(kShortRowLadder)) {
    const kernels::Format* format = FindFormat(name);
    if (kept != nullptr && BitsOf(*format) >= BitsOf(*kept)) break;
    if (BitsOf(*format) <= most_bits) menu.items.push_back(ItemOf(format, recipe));
  }
  if (kept != nullptr && BitsOf(*kept) <= most_bits) menu.items.push_back(ItemOf(kept, recipe));
  return menu;
}

Formats EachTensor(const Source& source,
                   const std::function<const kernels::Format*(const Recipe&, bool expert)>& choose) {
  Formats formats;
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const WeightRole role = source.role(tensor);
    formats.push_back(IsMatrix(role) ? choose(source.tensors()[tensor], role == WeightRole::kExpert)
                                     : FindFormat("F32"));
  }
  return formats;
}

// The least that goes with experts in this format.
Formats FloorFor(const Source& source, const kernels::Format& experts) {
  const kernels::Format& least = *FindFormat("Q4_K");
  const kernels::Format& others = BitsOf(experts) > BitsOf(least) ? experts : least;
  return EachTensor(source,
                    [&](const Recipe& recipe, bool expert) { return AtMostKept(expert ? experts : others, recipe); });
}

bool HaveSameExperts(const Source& source, const Formats& one, const Formats& other) {
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    if (source.role(tensor) == WeightRole::kExpert && one[tensor] != other[tensor]) return false;
  }
  return true;
}

int64_t BytesOf(const std::vector<Menu>& menus, bool largest) {
  int64_t bytes = 0;
  for (const Menu& menu : menus) bytes += (largest ? menu.items.back() : menu.items.front()).bytes;
  return bytes;
}

}  // namespace

StatusOr<const kernels::Format*> FindMatrixFormat(std::string_view name) {
  const kernels::Format* format = FindFormat(name);
  if (format != nullptr && format->block_values == 1) return format;
  const StatusOr<const kernels::Format*> quantized = kernels::FindQuantizedFormat(name);
  if (quantized.ok()) return quantized;
  return Invalid("{}, F32, F16, BF16", Message(quantized.status()));
}

const kernels::Format* FormatForRows(const kernels::Format& format, int cols) {
  if (cols % format.block_values == 0) return &format;
  return FindFormat(std::ranges::min(kShortRowLadder, {}, [&](std::string_view name) {
    return std::abs(BitsOf(*FindFormat(name)) - BitsOf(format));
  }));
}

Formats UniformFormats(const Source& source, const kernels::Format& type, const kernels::Format* experts) {
  return EachTensor(source, [&](const Recipe& recipe, bool expert) {
    return FormatForRows(expert && experts != nullptr ? *experts : type, Stack(recipe).cols);
  });
}

Formats Choices::Smallest() const {
  Formats formats;
  for (const Menu& menu : menus) formats.push_back(menu.items.front().format);
  return formats;
}

Formats Choices::Largest() const {
  Formats formats;
  for (const Menu& menu : menus) formats.push_back(menu.items.back().format);
  return formats;
}

Choices ListChoices(const Source& source, const kernels::Format* experts, const Fits& fits) {
  Choices choices;
  Formats fixed =
      experts != nullptr ? UniformFormats(source, *experts, nullptr) : FloorFor(source, *FindFormat(kLongRowLadder[0]));
  for (size_t rung = 1; experts == nullptr && rung < std::size(kLongRowLadder) && choices.next.empty(); ++rung) {
    Formats larger = FloorFor(source, *FindFormat(kLongRowLadder[rung]));
    if (!HaveSameExperts(source, fixed, larger)) (fits(larger).ok() ? fixed : choices.next) = std::move(larger);
  }

  // Beside experts that have lost something, more than Q8_0 would only slow every token down.
  const Formats kept = EachTensor(source, [](const Recipe& recipe, bool) { return KeptFormat(recipe); });
  const double most_bits = BitsOf(*FindFormat(HaveSameExperts(source, fixed, kept) ? "F32" : "Q8_0"));
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const Recipe& recipe = source.tensors()[tensor];
    const bool open = IsMatrix(source.role(tensor)) && source.role(tensor) != WeightRole::kExpert;
    choices.menus.push_back(open ? MenuOf(recipe, most_bits) : Menu{{ItemOf(fixed[tensor], recipe)}});
  }
  return choices;
}

Formats Choose(const Choices& choices, const Fits& fits) {
  if (fits(choices.Largest()).ok()) return choices.Largest();
  Formats best = choices.Smallest();
  int64_t low = BytesOf(choices.menus, false), high = BytesOf(choices.menus, true);
  for (const int64_t step = (high - low) / kBudgetSteps + 1; high - low > step;) {
    const int64_t budget = low + (high - low) / 2;
    Formats formats;
    for (const int item : Allocate(choices.menus, budget)) {
      formats.push_back(choices.menus[formats.size()].items[item].format);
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
