// Turns the calls of a reply, in any syntax, into pieces of JSON as they arrive.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "coordinator/text/grammar/matcher.h"
#include "coordinator/text/reply/reply_format.h"

namespace caravan::text {

// Python's constants and their JSON. Templates that print a value without `tojson` teach models the former.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kPythonConstants = {
    {{"True", "true"}, {"False", "false"}, {"None", "null"}}};

// A parser reports the parts of each call here. Each method first ends whatever the model left open, and does nothing
// outside a call.
class CallWriter {
 public:
  enum class ValueType {
    kString,      // the text of a string, without quotes or escapes
    kJson,        // JSON
    kFromSchema,  // JSON if the text is a valid value of another type than string, and otherwise a string
  };

  // `rules` may be null, for a reply that can call nothing.
  explicit CallWriter(std::shared_ptr<const ReplyRules> rules) : rules_(std::move(rules)) {}

  // If `tool` is null, the call is dropped.
  void BeginCall(const ReplyRules::Tool* tool, TextDelta& bytes);
  void EndCall(TextDelta& bytes);

  // Announces that the arguments come as one JSON object. Text before and after the object is dropped.
  void BeginJson();
  bool in_json() const { return mode_ == Mode::kObject; }

  // Otherwise the arguments come one by one.
  void BeginArgument(std::string_view key, ValueType type, TextDelta& bytes);
  void EndArgument(TextDelta& bytes);

  void Add(std::string_view text, TextDelta& bytes);

  int calls() const { return calls_; }

 private:
  enum class Mode { kIdle, kObject, kString, kJsonStart, kJsonValue, kUndecided };

  bool in_call() const { return tool_ != nullptr; }
  void Write(std::string_view json, TextDelta& bytes);
  void BeginJsonValue(std::string_view text, TextDelta& bytes);
  void BeginString(TextDelta& bytes);
  void AddToObject(char byte, TextDelta& bytes);

  std::shared_ptr<const ReplyRules> rules_;
  const ReplyRules::Tool* tool_ = nullptr;
  int calls_ = 0;
  int arguments_ = 0;
  bool has_object_ = false;
  Mode mode_ = Mode::kIdle;

  // These find the end of a JSON object.
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;

  // A value that may be a string is held back for as long as it also matches a value of another type.
  std::string held_;
  grammar::Stacks as_json_;
};

}  // namespace caravan::text
