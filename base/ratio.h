#pragma once

namespace caravan {

// A division that does not truncate, whatever the types.
constexpr double Ratio(auto part, auto whole) { return static_cast<double>(part) / static_cast<double>(whole); }

}  // namespace caravan
