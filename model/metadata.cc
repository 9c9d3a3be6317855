#include "model/metadata.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace caravan::model {
namespace {

using nlohmann::json;

// This limit also bounds the nesting depth, since each level lengthens the key.
constexpr size_t kMaxKeyBytes = 1000;

// Each key repeats those above it, so a small file could otherwise take gigabytes.
constexpr int64_t kMaxFlatBytes = 100'000'000;

template <class T>
std::vector<T> Elements(const json& array) {
  std::vector<T> elements;
  for (const json& element : array) elements.push_back(element.get<T>());
  return elements;
}

std::optional<Metadata::Value> AsValue(const json& node) {
  if (node.is_boolean()) return node.get<bool>();
  if (node.is_number_integer()) return node.get<int64_t>();
  if (node.is_number()) return node.get<double>();
  if (node.is_string()) return node.get<std::string>();
  if (!node.is_array()) return std::nullopt;
  const auto all = [&](auto test) { return std::all_of(node.begin(), node.end(), std::mem_fn(test)); };
  if (all(&json::is_number_integer)) return Elements<int64_t>(node);
  if (all(&json::is_number)) return Elements<double>(node);
  if (all(&json::is_string)) return Elements<std::string>(node);
  return std::nullopt;
}

Status Flatten(const json& node, const std::string& prefix, Metadata::Values& values, int64_t& flat_bytes) {
  for (const auto& item : node.items()) {
    const std::string key = prefix + item.key();
    if (key.size() > kMaxKeyBytes) return Invalid("a key is longer than {} bytes, or nested too deeply", kMaxKeyBytes);
    flat_bytes += static_cast<int64_t>(key.size() + sizeof(Metadata::Values::value_type));
    if (flat_bytes > kMaxFlatBytes) return Invalid("it has far more settings than any model");
    if (std::optional<Metadata::Value> value = AsValue(item.value())) {
      values[key] = *std::move(value);
    } else {
      RETURN_IF_ERROR(Flatten(item.value(), key + ".", values, flat_bytes));
    }
  }
  return OkStatus();
}

template <class T>
const T* Find(const Metadata::Values& values, std::string_view key) {
  const auto found = values.find(key);
  return found == values.end() ? nullptr : std::get_if<T>(&found->second);
}

template <class Stored, class Result>
StatusOr<Result> Get(const Metadata::Values& values, std::string_view key, std::string_view kind,
                     std::optional<Result> fallback) {
  if (const Stored* value = Find<Stored>(values, key)) return Result(*value);
  if (values.contains(key)) return Invalid("{} must be {}", key, kind);
  if (fallback) return *fallback;
  return Invalid("{} is missing", key);
}

}  // namespace

StatusOr<Metadata> Metadata::FromJson(std::string_view text) {
  json root;
  try {
    root = json::parse(text);
  } catch (const json::exception& error) {
    const std::string_view reason = error.what();
    return Invalid("not valid JSON: {:.200}", reason.substr(reason.find(' ') + 1));
  }
  if (!root.is_object()) return Invalid("not a JSON object");
  Values values;
  int64_t flat_bytes = 0;
  RETURN_IF_ERROR(Flatten(root, "", values, flat_bytes));
  return Metadata(std::move(values));
}

StatusOr<bool> Metadata::Bool(std::string_view key, std::optional<bool> fallback) const {
  return Get<bool>(values_, key, "true or false", fallback);
}

StatusOr<int64_t> Metadata::Integer(std::string_view key, std::optional<int64_t> fallback) const {
  const auto* real = Find<double>(values_, key);
  if (real != nullptr && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) return static_cast<int64_t>(*real);
  return Get<int64_t>(values_, key, "a whole number", fallback);
}

StatusOr<double> Metadata::Real(std::string_view key, std::optional<double> fallback) const {
  if (const auto* integer = Find<int64_t>(values_, key)) return static_cast<double>(*integer);
  return Get<double>(values_, key, "a number", fallback);
}

StatusOr<std::string_view> Metadata::String(std::string_view key, std::optional<std::string_view> fallback) const {
  return Get<std::string>(values_, key, "a string", fallback);
}

StatusOr<std::span<const int64_t>> Metadata::Integers(std::string_view key) const {
  return Get<std::vector<int64_t>, std::span<const int64_t>>(values_, key, "a list of whole numbers", {});
}

StatusOr<std::span<const std::string>> Metadata::Strings(std::string_view key) const {
  return Get<std::vector<std::string>, std::span<const std::string>>(values_, key, "a list of strings", {});
}

}  // namespace caravan::model
