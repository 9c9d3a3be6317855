#include "coordinator/text/chat/call_writer.h"

#include <algorithm>
#include <random>

#include "coordinator/text/utf8.h"

namespace caravan {
namespace {

std::string NewCallId() {
  constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id = "call_";
  for (int i = 0; i < 24; ++i) id += kAlphabet[random() % kAlphabet.size()];
  return id;
}

// Kimi K2 writes functions.NAME:n, and imitates ids that clients have rewritten, such as functions_NAME_n.
const ReplyRules::Tool* FindTool(const ReplyRules& rules, std::string_view label) {
  constexpr std::string_view kSpaces = " \t\r\n";
  constexpr std::string_view kPrefix = "functions";
  label.remove_prefix(std::min(label.size(), label.find_first_not_of(kSpaces)));
  label = label.substr(0, label.find_last_not_of(kSpaces) + 1);
  std::vector<std::string_view> names = {label};
  if (rules.syntax == CallSyntax::kKimiK2) {
    const std::string_view bare =
        label.starts_with(kPrefix) ? label.substr(std::min(label.size(), kPrefix.size() + 1)) : label;
    names.insert(names.begin(), {bare.substr(0, bare.find_last_not_of("0123456789")), bare});
  }
  for (const std::string_view name : names) {
    const auto tool = std::ranges::find(rules.tools, name, &ReplyRules::Tool::name);
    if (tool != rules.tools.end()) return &*tool;
  }
  return rules.syntax == CallSyntax::kKimiK2 && rules.tools.size() == 1 ? rules.tools.data() : nullptr;
}

}  // namespace

bool CallWriter::BeginCall(std::string_view label, TextDelta& bytes) {
  EndCall(bytes);
  tool_ = rules_ == nullptr ? nullptr : FindTool(*rules_, label);
  if (tool_ == nullptr) return false;
  bytes.Append(ToolCallDelta{.index = calls_++, .id = NewCallId(), .name = tool_->name});
  arguments_ = depth_ = 0;
  has_object_ = in_string_ = escaped_ = false;
  return true;
}

void CallWriter::EndCall(TextDelta& bytes) {
  if (!in_call()) return;
  EndArgument(bytes);
  if (!has_object_) Write(arguments_ == 0 ? "{}" : "}", bytes);
  tool_ = nullptr;
}

void CallWriter::BeginJson() {
  if (in_call() && arguments_ == 0 && !has_object_) mode_ = Mode::kObject;
}

void CallWriter::BeginArgument(std::string_view key, std::string_view type, TextDelta& bytes) {
  if (!in_call() || has_object_) return;
  EndArgument(bytes);
  Write(fmt::format("{}\"{}\": ", arguments_++ == 0 ? "{" : ", ", grammar::SpellInJson(key)), bytes);
  if (type == "string") return BeginString(bytes);
  mode_ = Mode::kJsonValue;
  if (rules_->syntax == CallSyntax::kKimiK3) return type.empty() ? BeginString(bytes) : void();
  // Past an ignored stop token, a reply may use XML though it was asked for JSON, which has no rules for bare values.
  if (rules_->non_strings.empty()) return BeginString(bytes);

  const std::vector<grammar::ShapeId> shapes = rules_->shapes.OfProperty(tool_->arguments, RepairUtf8(key));
  bool may_be_string = shapes.empty();
  as_json_.clear();
  for (const grammar::ShapeId shape : shapes) {
    may_be_string |= std::ranges::count(rules_->shapes[shape], grammar::JsonType::kString, &grammar::Form::type) > 0;
    const grammar::Threads start = grammar::Matcher(rules_->grammar).Start(rules_->non_strings.at(shape));
    as_json_.insert(as_json_.end(), start.begin(), start.end());
  }
  if (may_be_string) mode_ = Mode::kUndecided;
}

void CallWriter::EndArgument(TextDelta& bytes) {
  if (mode_ == Mode::kUndecided) {
    grammar::Matcher(rules_->grammar).CanEnd(as_json_) ? Write(std::exchange(held_, {}), bytes) : BeginString(bytes);
  }
  if (mode_ == Mode::kString) Write("\"", bytes);
  mode_ = Mode::kIdle;
}

void CallWriter::Add(std::string_view text, TextDelta& bytes) {
  if (mode_ == Mode::kString) Write(grammar::SpellInJson(text), bytes);
  if (mode_ == Mode::kJsonValue) Write(text, bytes);
  for (size_t at = 0; at < text.size() && mode_ == Mode::kObject; ++at) AddToObject(text[at], bytes);
  if (mode_ != Mode::kUndecided) return;
  held_ += text;
  as_json_ = grammar::Matcher(rules_->grammar).Step(std::move(as_json_), text);
  if (as_json_.empty()) BeginString(bytes);
}

void CallWriter::Write(std::string_view json, TextDelta& bytes) {
  bytes.Append(ToolCallDelta{.index = calls_ - 1, .arguments = std::string(json)});
}

void CallWriter::BeginString(TextDelta& bytes) {
  mode_ = Mode::kString;
  Write('"' + grammar::SpellInJson(std::exchange(held_, {})), bytes);
}

void CallWriter::AddToObject(char byte, TextDelta& bytes) {
  if (depth_ == 0 && byte != '{') return;
  has_object_ = true;
  Write({&byte, 1}, bytes);
  if (std::exchange(escaped_, false)) return;
  escaped_ = in_string_ && byte == '\\';
  in_string_ ^= byte == '"';
  if (!in_string_ && byte == '{') ++depth_;
  if (!in_string_ && byte == '}' && --depth_ == 0) mode_ = Mode::kIdle;
}

}  // namespace caravan
