#include "coordinator/text/reply/call_writer.h"

#include <algorithm>
#include <random>

#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

std::string NewCallId() {
  constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id = "call_";
  for (int i = 0; i < 24; ++i) id += kAlphabet[random() % kAlphabet.size()];
  return id;
}

}  // namespace

void CallWriter::BeginCall(const ReplyRules::Tool* tool, TextDelta& bytes) {
  EndCall(bytes);
  tool_ = tool;
  if (tool_ == nullptr) return;
  bytes.Append(ToolCallDelta{.index = calls_++, .id = NewCallId(), .name = tool_->name});
  arguments_ = depth_ = 0;
  has_object_ = in_string_ = escaped_ = false;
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

void CallWriter::BeginArgument(std::string_view key, ValueType type, TextDelta& bytes) {
  if (!in_call() || has_object_) return;
  EndArgument(bytes);
  Write(fmt::format("{}\"{}\": ", arguments_++ == 0 ? "{" : ", ", grammar::SpellInJson(key)), bytes);
  if (type == ValueType::kString) return BeginString(bytes);
  mode_ = Mode::kJsonStart;
  if (type == ValueType::kJson) return;

  const std::vector<grammar::ShapeId> shapes = rules_->shapes.OfProperty(tool_->arguments, RepairUtf8(key));
  bool may_be_string = shapes.empty();
  as_json_.clear();
  for (const grammar::ShapeId shape : shapes) {
    // The grammar has no rule for this value if the reply left it, as it can after a stop token that was ignored.
    const auto rule = rules_->non_strings.find(shape);
    if (rule == rules_->non_strings.end()) return BeginString(bytes);
    may_be_string |= std::ranges::count(rules_->shapes[shape], grammar::JsonType::kString, &grammar::Variant::type) > 0;
    const grammar::Stacks start = grammar::Matcher(rules_->grammar).Start(rule->second);
    as_json_.insert(as_json_.end(), start.begin(), start.end());
  }
  if (may_be_string) mode_ = Mode::kUndecided;
}

void CallWriter::EndArgument(TextDelta& bytes) {
  if (mode_ == Mode::kUndecided) {
    grammar::Matcher(rules_->grammar).CanEnd(as_json_) ? BeginJsonValue(std::exchange(held_, {}), bytes)
                                                       : BeginString(bytes);
  }
  if (mode_ == Mode::kString) Write("\"", bytes);
  mode_ = Mode::kIdle;
}

void CallWriter::Add(std::string_view text, TextDelta& bytes) {
  if (mode_ == Mode::kString) Write(grammar::SpellInJson(text), bytes);
  if (mode_ == Mode::kJsonValue) Write(text, bytes);
  if (mode_ == Mode::kJsonStart && !text.empty()) BeginJsonValue(text, bytes);
  for (size_t at = 0; at < text.size() && mode_ == Mode::kObject; ++at) AddToObject(text[at], bytes);
  if (mode_ != Mode::kUndecided) return;
  held_ += text;
  as_json_ = grammar::Matcher(rules_->grammar).Step(std::move(as_json_), text);
  if (as_json_.empty()) BeginString(bytes);
}

void CallWriter::Write(std::string_view json, TextDelta& bytes) {
  bytes.Append(ToolCallDelta{.index = calls_ - 1, .arguments = std::string(json)});
}

// No JSON begins with a capital, so the first letter tells a Python constant, and the rest of it is skipped.
void CallWriter::BeginJsonValue(std::string_view text, TextDelta& bytes) {
  const auto constant =
      std::ranges::find_if(kPythonConstants, [&](const auto& c) { return text.starts_with(c.first[0]); });
  const bool is_python = constant != kPythonConstants.end();
  Write(is_python ? constant->second : text, bytes);
  mode_ = is_python ? Mode::kIdle : Mode::kJsonValue;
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

}  // namespace caravan::text
