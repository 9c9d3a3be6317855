// Reads a model's settings by names that cover both containers.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/files/stored_checkpoint.h"

namespace caravan::model {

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

  // Every key starts with `prefix`. Each number or flag that is read from a config.json is also noted in `gguf_keys`,
  // unless that is null.
  Config(const StoredCheckpoint& stored, Name prefix, Status& problem, Metadata::Values* gguf_keys)
      : stored_(stored),
        gguf_prefix_(prefix.gguf),
        safetensors_prefix_(prefix.safetensors),
        problem_(problem),
        gguf_keys_(gguf_keys) {}

  // The keys that go on with `prefix`.
  Config Within(Name prefix) const;

  bool IsGguf() const { return stored_.entry.container == Container::kGguf; }
  bool Has(Name name) const { return stored_.config->Has(Key(name)); }

  // `name`, or `other` if only that is present.
  Name Either(Name name, Name other) const {
    return Has(name) || !Has(other) ? name : Name{IsGguf() ? other.gguf : name.gguf, other.safetensors};
  }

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

  // Gives the model's GGUF form a value that it needs and that was not read as such.
  void Note(Name name, Metadata::Value value) const;

 private:
  std::string Key(Name name) const;

  template <class T>
  T Noted(Name name, T value) const;

  template <class T>
  T Take(const StatusOr<T>& value, T otherwise) const;

  const StoredCheckpoint& stored_;
  std::string gguf_prefix_, safetensors_prefix_;
  Status& problem_;
  Metadata::Values* gguf_keys_;
};

}  // namespace caravan::model
