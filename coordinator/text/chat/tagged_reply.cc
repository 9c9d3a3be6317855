#include "coordinator/text/chat/tagged_reply.h"

#include <algorithm>
#include <utility>

namespace caravan {
namespace {

class TaggedReplyParser final : public ReplyParser {
 public:
  TaggedReplyParser(const Tokenizer& tokenizer, ReasoningTags tags, bool in_reasoning)
      : tokenizer_(tokenizer), tags_(std::move(tags)), part_(in_reasoning ? Part::kReasoning : Part::kUndecided) {}

  void Add(TokenId token, TextDelta& bytes) override {
    const std::string text = tokenizer_.Bytes(token);
    const bool tag = IsOneOf(text, tags_.openers) || IsOneOf(text, tags_.closers) || IsOneOf(text, tags_.tool_openers);
    if (tokenizer_.IsSpecial(token) && !tag) return;
    for (const char byte : text) AddByte(byte, bytes);
  }

  void Finish(TextDelta& bytes) override {
    (in_reasoning() ? bytes.reasoning : bytes.content) += std::exchange(held_, {});
  }

  bool in_reasoning() const override { return part_ == Part::kReasoning; }

 private:
  enum class Part { kUndecided, kReasoning, kContent };
  using Tags = std::vector<std::string_view>;

  static bool IsOneOf(std::string_view text, const Tags& tags) {
    return std::find(tags.begin(), tags.end(), text) != tags.end();
  }

  static bool BeginsOneOf(std::string_view text, const Tags& tags) {
    return std::any_of(tags.begin(), tags.end(), [&](std::string_view tag) { return tag.starts_with(text); });
  }

  void AddByte(char byte, TextDelta& bytes) {
    if (after_tag_ && tags_.padded && byte == '\n') return;
    after_tag_ = false;
    held_ += byte;
    if (part_ == Part::kReasoning) {
      ReadReasoning(bytes);
    } else if (part_ == Part::kContent || !BeginsOneOf(held_, tags_.openers)) {
      part_ = Part::kContent;
      Finish(bytes);
    } else if (IsOneOf(held_, tags_.openers)) {
      TakeTag(Part::kReasoning);
    }
  }

  void ReadReasoning(TextDelta& bytes) {
    while (!held_.empty() && !BeginsOneOf(held_, tags_.closers) && !BeginsOneOf(held_, tags_.tool_openers)) {
      bytes.reasoning += held_[0];
      held_.erase(0, 1);
    }
    if (IsOneOf(held_, tags_.closers)) {
      TakeTag(Part::kContent);
    } else if (IsOneOf(held_, tags_.tool_openers)) {
      part_ = Part::kContent;
      Finish(bytes);
    }
  }

  void TakeTag(Part next) {
    held_.clear();
    after_tag_ = true;
    part_ = next;
  }

  const Tokenizer& tokenizer_;
  ReasoningTags tags_;
  Part part_;
  std::string held_;  // the start of a tag, perhaps
  bool after_tag_ = false;
};

}  // namespace

ReasoningTags ReasoningTags::Of(std::string_view chat_template) {
  const auto has = [&](std::string_view text) { return chat_template.find(text) != std::string_view::npos; };
  if (has("<ifm|think")) {
    return {{"<ifm|think>", "<ifm|think_fast>", "<ifm|think_faster>"},
            {"</ifm|think>", "</ifm|think_fast>", "</ifm|think_faster>"},
            {"<ifm|tool_calls>"}};
  }
  if (!has("<think>") && !has("</think>")) return {};
  return {{"<think>"}, {"</think>"}, {"<|tool_calls_section_begin|>"}, has("<think>\\n") || has("</think>\\n")};
}

bool ReasoningTags::LeftOpenBy(const MarkedText& prompt) const {
  const std::string_view text = std::string_view(prompt.str()).substr(0, prompt.str().find_last_not_of(" \n") + 1);
  return std::any_of(openers.begin(), openers.end(), [&](std::string_view opener) {
    return text.ends_with(opener) && prompt.Trusts(text.size() - opener.size(), text.size());
  });
}

std::unique_ptr<ReplyParser> NewTaggedReplyParser(const Tokenizer& tokenizer, ReasoningTags tags, bool in_reasoning) {
  return std::make_unique<TaggedReplyParser>(tokenizer, std::move(tags), in_reasoning);
}

}  // namespace caravan
