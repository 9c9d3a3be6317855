// Reads a model's settings by names that cover both containers.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/files/stored_checkpoint.h"

namespace caravan {

// How each container spells a setting or a tensor. Empty where it has no such thing.
struct Name {
  std::string_view gguf;
  std::string_view safetensors;

  std::string_view In(Container container) const { return container == Container::kGguf ? gguf : safetensors; }
};

// So that a description reads straight through, a getter does not fail. It notes the first problem in `problem` and
// returns a harmless value: a count is always within its bounds.
class Config {
 public:
  static constexpr int kMaxCount = 1 << 24;

  // Every key starts with `prefix`.
  Config(const StoredCheckpoint& stored, std::string prefix, Status& problem)
      : stored_(stored), prefix_(std::move(prefix)), problem_(problem) {}

  // The keys that go on with `prefix`.
  Config Within(Name prefix) const;

  bool IsGguf() const { return stored_.entry.container == Container::kGguf; }
  bool Has(Name name) const { return stored_.config->Has(Key(name)); }

  // `name`, or `other` if only that is present.
  Name Either(Name name, Name other) const { return !Has(name) && Has(other) ? other : name; }

  // Without a fallback, a setting is required.
  int Count(Name name, std::optional<int> fallback = {}, int least = 1, int most = kMaxCount) const;
  double Real(Name name, std::optional<double> fallback = {}) const;  // finite
  double Positive(Name name, std::optional<double> fallback = {}) const;
  bool Flag(Name name, bool fallback) const;
  std::string_view Text(Name name, std::optional<std::string_view> fallback = {}) const;
  std::span<const int64_t> List(Name name) const;

  // Unless `holds`: "KEY is VALUE, but `rule`".
  void Require(bool holds, Name name, std::string_view rule) const;

  // Refuses a setting that is present and neither false nor 0.
  void RefuseIfSet(Name name, std::string_view feature) const;

 private:
  std::string Key(Name name) const;

  template <class T>
  T Take(const StatusOr<T>& value, T otherwise) const;

  const StoredCheckpoint& stored_;
  std::string prefix_;
  Status& problem_;
};

}  // namespace caravan
