// Reads a model's settings by names that cover both containers.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/files/stored_checkpoint.h"

namespace caravan::model {

// The name of a setting or a tensor in each file format. It is empty if that format has no such entry.
struct Name {
  std::string_view gguf;
  std::string_view safetensors;

  std::string_view In(Container container) const { return container == Container::kGguf ? gguf : safetensors; }
};

// Getters do not fail, so that an architecture's code needs no error checks. They store the first error in `problem`
// and return a harmless value: a count is always within its bounds.
class Config {
 public:
  static constexpr int kMaxCount = 1 << 24;

  // Every key starts with `prefix`. Each number or flag that is read from a config.json is also recorded in
  // `gguf_keys`, unless that is null.
  Config(const StoredCheckpoint& stored, Name prefix, Status& problem, Metadata::Values* gguf_keys)
      : stored_(stored),
        gguf_prefix_(prefix.gguf),
        safetensors_prefix_(prefix.safetensors),
        problem_(problem),
        gguf_keys_(gguf_keys) {}

  // Returns a view of the keys that continue with `prefix`.
  Config Within(Name prefix) const;

  bool IsGguf() const { return stored_.entry.container == Container::kGguf; }
  bool Has(Name name) const { return stored_.config->Has(Key(name)); }

  // Returns `name`, or `other` if only that is present.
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

  // Unless `holds`, reports the error "KEY is VALUE, but `rule`".
  void Require(bool holds, Name name, std::string_view rule) const;

  // Refuses a setting that is present and neither false nor 0.
  void RefuseIfSet(Name name, std::string_view feature) const;

  // Records a key for writing the model as a GGUF. Use it for a value that the getters did not record in that form.
  void Record(Name name, Metadata::Value value) const;

 private:
  std::string Key(Name name) const;

  template <class T>
  T Recorded(Name name, T value) const;

  template <class T>
  T Take(const StatusOr<T>& value, T otherwise) const;

  const StoredCheckpoint& stored_;
  std::string gguf_prefix_, safetensors_prefix_;
  Status& problem_;
  Metadata::Values* gguf_keys_;
};

}  // namespace caravan::model
