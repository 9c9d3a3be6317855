// Turns the calls of a reply, in any syntax, into pieces of JSON as they arrive.
#pragma once

#include <string>
#include <string_view>

#include "coordinator/text/chat/reply_rules.h"
#include "coordinator/text/grammar/matcher.h"

namespace caravan {

// Each step first ends whatever the model left open. Steps outside a call do nothing.
class CallWriter {
 public:
  // `rules` may be null, for a reply that can call nothing.
  explicit CallWriter(std::shared_ptr<const ReplyRules> rules) : rules_(std::move(rules)) {}

  // `label` is a tool's name, or Kimi K2's id for the call. False if it names no tool.
  bool BeginCall(std::string_view label, TextDelta& bytes);
  void EndCall(TextDelta& bytes);

  // The arguments come as one JSON object. What lies around it is dropped.
  void BeginJson();

  // Or they come one by one, with strings as they are. The schema decides what a value is unless its `type` is string
  // or, for Kimi K3, anything else.
  void BeginArgument(std::string_view key, std::string_view type, TextDelta& bytes);
  void EndArgument(TextDelta& bytes);

  void Add(std::string_view text, TextDelta& bytes);

  int calls() const { return calls_; }

 private:
  enum class Mode { kIdle, kObject, kString, kJsonValue, kUndecided };

  bool in_call() const { return tool_ != nullptr; }
  void Write(std::string_view json, TextDelta& bytes);
  void BeginString(TextDelta& bytes);
  void AddToObject(char byte, TextDelta& bytes);

  std::shared_ptr<const ReplyRules> rules_;
  const ReplyRules::Tool* tool_ = nullptr;
  int calls_ = 0;
  int arguments_ = 0;
  bool has_object_ = false;
  Mode mode_ = Mode::kIdle;

  // In an object.
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;

  // A value that may be a string is held for as long as it may also be something else.
  std::string held_;
  grammar::Threads as_json_;
};

}  // namespace caravan
