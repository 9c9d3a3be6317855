// The streaming parser of a reply in Kimi K3's markup.
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "coordinator/text/reply/call_writer.h"
#include "coordinator/text/reply/kimi_k3_markup.h"

namespace caravan::text {
namespace {

enum class Channel { kReasoning, kContent, kCalls };

struct ElementKind {
  std::string_view name;
  Channel inside;
  Channel after;
  bool has_attributes = false;
};

constexpr std::array<ElementKind, 7> kElements = {{
    {"think", Channel::kReasoning, Channel::kContent},
    {"response", Channel::kContent, Channel::kContent},
    {"message", Channel::kContent, Channel::kContent, true},
    {"tools", Channel::kCalls, Channel::kContent},
    {"call", Channel::kCalls, Channel::kCalls, true},
    {"argument", Channel::kCalls, Channel::kCalls, true},
    {"json", Channel::kCalls, Channel::kCalls, true},
}};

// No element has a name this long, so a tag that grows beyond it has lost its separator and has run into text.
constexpr size_t kMaxBareTagBytes = 16;

// The model sometimes leaves out a closing tag, its name or a separator. So the latest tag alone says where text goes,
// and a tag also ends at the next marker. Calls that the prompt does not allow are dropped.
class KimiK3Parser final : public ReplyParser {
 public:
  KimiK3Parser(const Tokenizer& tokenizer, const KimiK3Markers& markers, bool in_reasoning,
               std::shared_ptr<const ReplyRules> rules)
      : tokenizer_(tokenizer),
        markers_(markers),
        rules_(std::move(rules)),
        calls_(rules_),
        channel_(in_reasoning ? Channel::kReasoning : Channel::kContent) {}

  void Add(TokenId token, TextDelta& bytes) override {
    if (token == markers_.separator) return EndTag(/*separated=*/true, bytes);
    if (token == markers_.open || token == markers_.close) {
      EndTag(/*separated=*/false, bytes);
      state_ = token == markers_.open ? State::kOpening : State::kClosing;
      return;
    }
    if (tokenizer_.IsSpecial(token)) return;
    if (state_ == State::kText) return Write(tokenizer_.Bytes(token), bytes);
    tag_ += tokenizer_.Bytes(token);
    if (tag_.size() > kMaxBareTagBytes && !InAttributes()) EndTag(/*separated=*/false, bytes);
  }

  // A call that was cut short must not look whole.
  void Finish(TextDelta& bytes) override {
    const bool whole = state_ == State::kClosing && Named() != nullptr && tag_ == Named()->name;
    if (whole || channel_ != Channel::kCalls) EndTag(/*separated=*/false, bytes);
  }

  bool in_reasoning() const override { return channel_ == Channel::kReasoning; }

 private:
  enum class State { kText, kOpening, kClosing };

  // The element whose name the tag begins with, or was cut short in.
  const ElementKind* Named() const {
    const auto found = std::find_if(kElements.begin(), kElements.end(), [&](const ElementKind& element) {
      return !tag_.empty() && (tag_.starts_with(element.name) || element.name.starts_with(tag_));
    });
    return found == kElements.end() ? nullptr : &*found;
  }

  bool InAttributes() const {
    const ElementKind* element = Named();
    return state_ == State::kOpening && element != nullptr && element->has_attributes;
  }

  void EndTag(bool separated, TextDelta& bytes) {
    if (state_ == State::kText) return;
    const ElementKind* element = Named();
    if (element != nullptr) {
      channel_ = state_ == State::kOpening ? element->inside : element->after;
    } else if (state_ == State::kClosing && channel_ == Channel::kReasoning) {
      channel_ = Channel::kContent;
    }
    // What runs on from a tag without a separator is text.
    const size_t end = InAttributes() ? ReadAttributes() : element == nullptr ? 0 : element->name.size();
    FollowCalls(element == nullptr ? "" : element->name, bytes);
    if (!separated && end < tag_.size()) Write(std::string_view(tag_).substr(end), bytes);
    tag_.clear();
    state_ = State::kText;
  }

  // Reads the tag's attributes, and returns the offset at which they end.
  size_t ReadAttributes() {
    constexpr std::string_view kKeys[] = {"tool", "index", "key", "type", "role", "name"};
    attributes_.clear();
    size_t at = std::min(tag_.size(), Named()->name.size());
    for (size_t equals = 0; tag_[at] == ' ' && (equals = tag_.find("=\"", at)) != std::string::npos;) {
      const std::string key = tag_.substr(at + 1, equals - at - 1);
      const size_t end = tag_.find('"', equals + 2);
      if (end == std::string::npos || std::ranges::count(kKeys, key) == 0 || attributes_.contains(key)) break;
      attributes_[key] =
          absl::StrReplaceAll(tag_.substr(equals + 2, end - equals - 2), {{"&quot;", "\""}, {"&amp;", "&"}});
      at = end + 1;
    }
    return at;
  }

  void FollowCalls(std::string_view element, TextDelta& bytes) {
    const bool opens = state_ == State::kOpening;
    const bool was_in_value = std::exchange(in_value_, opens && (element == "argument" || element == "json"));
    if (opens && element == "call") {
      absl::StripAsciiWhitespace(&attributes_["tool"]);
      calls_.BeginCall(rules_ ? rules_->FindTool(attributes_["tool"]) : nullptr, bytes);
    } else if (opens && element == "argument") {
      using enum CallWriter::ValueType;
      const std::string& type = attributes_["type"];
      calls_.BeginArgument(attributes_["key"], type.empty() || type == "string" ? kString : kJson, bytes);
    } else if (opens && element == "json") {
      calls_.BeginJson();
    } else if (element == "argument" || element == "json" || (element.empty() && was_in_value)) {
      calls_.EndArgument(bytes);
    } else {
      calls_.EndCall(bytes);
    }
  }

  void Write(std::string_view text, TextDelta& bytes) {
    if (calls_.calls() > 0) return calls_.Add(text, bytes);
    if (channel_ == Channel::kReasoning) bytes.reasoning += text;
    if (channel_ == Channel::kContent) bytes.content += text;
  }

  const Tokenizer& tokenizer_;
  KimiK3Markers markers_;
  std::shared_ptr<const ReplyRules> rules_;
  CallWriter calls_;
  Channel channel_;
  State state_ = State::kText;
  std::string tag_;  // since its marker
  std::map<std::string, std::string> attributes_;
  bool in_value_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> KimiK3ReplyFormat::NewParser(bool in_reasoning,
                                                          std::shared_ptr<const ReplyRules> rules) const {
  return std::make_unique<KimiK3Parser>(tokenizer_, markers_, in_reasoning, std::move(rules));
}

}  // namespace caravan::text
