// The settings of a checkpoint: a GGUF's key-value pairs, or a config.json with its nested keys joined by dots.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"

namespace caravan::model {

// A getter fails, naming the key, if the value has another type, or is absent and there is no `fallback`.
// Views last as long as the Metadata.
class Metadata {
 public:
  using Value = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>>;
  using Values = std::map<std::string, Value, std::less<>>;

  Metadata() = default;
  explicit Metadata(Values values) : values_(std::move(values)) {}

  // Nulls count as absent. Arrays of objects are keyed by index, as in "layers.0.name".
  static StatusOr<Metadata> FromJson(std::string_view text);

  const Values& values() const { return values_; }
  bool Has(std::string_view key) const { return values_.contains(key); }

  StatusOr<bool> Bool(std::string_view key, std::optional<bool> fallback = {}) const;
  StatusOr<int64_t> Integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  StatusOr<double> Real(std::string_view key, std::optional<double> fallback = {}) const;  // takes an integer too
  StatusOr<std::string_view> String(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  StatusOr<std::span<const int64_t>> Integers(std::string_view key) const;
  StatusOr<std::span<const std::string>> Strings(std::string_view key) const;

 private:
  Values values_;
};

}  // namespace caravan::model
