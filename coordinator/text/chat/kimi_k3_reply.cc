#include <algorithm>
#include <array>
#include <utility>

#include "coordinator/text/chat/kimi_k3.h"

namespace caravan {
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

// More than any name takes: a tag that grows beyond this has lost its separator and runs into text.
constexpr size_t kMaxBareTagBytes = 16;

// The model sometimes leaves out a closing tag, its name or a separator. So the latest tag alone says where text goes,
// and a tag also ends at the next marker. What is inside the calls is neither reasoning nor content.
class KimiK3Parser final : public ReplyParser {
 public:
  KimiK3Parser(const Tokenizer& tokenizer, const KimiK3Markers& markers, bool in_reasoning)
      : tokenizer_(tokenizer), markers_(markers), channel_(in_reasoning ? Channel::kReasoning : Channel::kContent) {}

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

  void Finish(TextDelta& bytes) override { EndTag(/*separated=*/false, bytes); }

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
    if (!separated && !InAttributes()) {
      Write(tag_.erase(0, element == nullptr ? 0 : element->name.size()), bytes);
    }
    tag_.clear();
    state_ = State::kText;
  }

  void Write(std::string_view text, TextDelta& bytes) const {
    if (channel_ == Channel::kReasoning) bytes.reasoning += text;
    if (channel_ == Channel::kContent) bytes.content += text;
  }

  const Tokenizer& tokenizer_;
  KimiK3Markers markers_;
  Channel channel_;
  State state_ = State::kText;
  std::string tag_;  // since its marker
};

}  // namespace

std::unique_ptr<ReplyParser> NewKimiK3Parser(const Tokenizer& tokenizer, const KimiK3Markers& markers,
                                             bool in_reasoning) {
  return std::make_unique<KimiK3Parser>(tokenizer, markers, in_reasoning);
}

}  // namespace caravan
