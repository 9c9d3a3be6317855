#include "model/architectures/parts/config.h"

#include <fmt/format.h>

#include <cmath>

namespace caravan::model {
namespace {

struct ValueFormatter {
  std::string operator()(const std::string& text) const { return fmt::format("'{}'", Printable(text)); }
  std::string operator()(double number) const { return fmt::format("{:g}", number); }
  std::string operator()(const auto& scalar) const { return fmt::to_string(scalar); }

  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    return fmt::format("a list of {}", list.size());
  }
};

}  // namespace

Config Config::Within(Name prefix) const {
  Config inner = *this;
  inner.gguf_prefix_ += prefix.gguf;
  inner.safetensors_prefix_ += prefix.safetensors;
  return inner;
}

std::string Config::Key(Name name) const {
  return (IsGguf() ? gguf_prefix_ : safetensors_prefix_) + std::string(name.In(stored_.entry.container));
}

void Config::Record(Name name, Metadata::Value value) const {
  if (gguf_keys_ == nullptr || name.gguf.empty()) return;
  (*gguf_keys_)[gguf_prefix_ + std::string(name.gguf)] = std::move(value);
}

template <class T>
T Config::Recorded(Name name, T value) const {
  if (gguf_keys_ != nullptr && !IsGguf() && Has(name)) Record(name, value);
  return value;
}

template <class T>
T Config::Take(const StatusOr<T>& value, T otherwise) const {
  if (!value.ok()) problem_.Update(At(stored_.LocateConfig(), value.status()));
  return value.value_or(otherwise);
}

int Config::Count(Name name, std::optional<int> fallback, int least, int most) const {
  const auto count = Take<int64_t>(stored_.config->Integer(Key(name), fallback), least);
  if (count >= least && count <= most) return static_cast<int>(Recorded(name, count));
  Require(false, name,
          least == most ? fmt::format("must be {}", least) : fmt::format("must be from {} to {}", least, most));
  return least;
}

double Config::Real(Name name, std::optional<double> fallback) const {
  const double value = Take(stored_.config->Real(Key(name), fallback), 1.0);
  const bool finite = std::abs(value) <= std::numeric_limits<float>::max();
  Require(finite, name, "must be finite");
  return finite ? Recorded(name, value) : 1;
}

double Config::Positive(Name name, std::optional<double> fallback) const {
  const double value = Real(name, fallback);
  Require(value > 0, name, "must be positive");
  return value > 0 ? value : 1;
}

bool Config::Flag(Name name, bool fallback) const {
  return Recorded(name, Take(stored_.config->Bool(Key(name), fallback), fallback));
}

std::string_view Config::Text(Name name, std::optional<std::string_view> fallback) const {
  return Take(stored_.config->String(Key(name), fallback), {});
}

std::span<const int64_t> Config::List(Name name) const { return Take(stored_.config->Integers(Key(name)), {}); }

void Config::Require(bool holds, Name name, std::string_view rule) const {
  if (holds) return;
  const std::string key = Key(name);
  const std::string value = Has(name) ? std::visit(ValueFormatter{}, stored_.config->values().at(key)) : "absent";
  problem_.Update(Invalid("{}: {} is {}, but {}", stored_.LocateConfig(), key, value, rule));
}

void Config::RefuseIfSet(Name name, std::string_view feature) const {
  const std::string key = Key(name);
  const bool off = !stored_.config->Bool(key, false).value_or(true) || stored_.config->Real(key).value_or(1) == 0;
  Require(off, name, fmt::format("Caravan does not support {}", feature));
}

}  // namespace caravan::model
