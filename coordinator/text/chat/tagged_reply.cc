#include "coordinator/text/chat/tagged_reply.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/chat/call_writer.h"
#include "coordinator/text/grammar/token_index.h"

namespace caravan {
namespace {

bool IsOneOf(std::string_view text, const Tags& tags) {
  return std::find(tags.begin(), tags.end(), text) != tags.end();
}

// Reads what follows the tag that opens the calls.
class CallReader {
 public:
  explicit CallReader(const std::shared_ptr<const ReplyRules>& rules)
      : syntax_(rules == nullptr ? CallSyntax::kNone : rules->syntax), tags_(CallTags::Of(syntax_)), writer_(rules) {}

  const CallTags& tags() const { return tags_; }

  // Whether the first call named no tool. All that was read is then in the content.
  bool failed() const { return failed_; }

  void AddTag(std::string_view tag, TextDelta& bytes) {
    if (!IsOneOf(tag, tags_.All())) return AddText(tag, bytes);
    if (writer_.calls() == 0) unread_ += tag;
    if (field_ == Field::kLabel) Begin(label_, bytes);
    field_ = Field::kNone;
    if (tag == tags_.open_call) Read(Field::kLabel, label_);
    if (tag == tags_.open_key) {
      type_.clear();
      Read(Field::kKey, key_);
    }
    if (tag == tags_.open_type) Read(Field::kType, type_);
    if (tag == tags_.open_arguments) writer_.BeginJson();
    if (tag == tags_.open_value) writer_.BeginArgument(key_, type_, bytes);
    if (tag == tags_.close_value || tag == tags_.open_key) writer_.EndArgument(bytes);
    if (tag == tags_.close_call || tag == tags_.close_calls || tag == tags_.open_call) writer_.EndCall(bytes);
  }

  void AddText(std::string_view text, TextDelta& bytes) {
    if (writer_.calls() == 0) unread_ += text;
    if (field_ == Field::kNone) return writer_.Add(text, bytes);
    (field_ == Field::kLabel ? label_ : field_ == Field::kKey ? key_ : type_) += text;
    if (field_ == Field::kLabel && syntax_ == CallSyntax::kHorizonJson) ReadJsonHead(bytes);
  }

 private:
  enum class Field { kNone, kLabel, kKey, kType };

  void Read(Field field, std::string& text) {
    field_ = field;
    text.clear();
  }

  void Begin(std::string_view label, TextDelta& bytes) {
    failed_ = !writer_.BeginCall(label, bytes) && writer_.calls() == 0;
    if (failed_) bytes.content += unread_;
  }

  // {"name": "NAME", "arguments"
  void ReadJsonHead(TextDelta& bytes) {
    std::vector<size_t> quotes;
    for (size_t at = label_.find('"'); at != std::string::npos; at = label_.find('"', at + 1)) quotes.push_back(at);
    if (quotes.size() < 6) return;
    field_ = Field::kNone;
    Begin(std::string_view(label_).substr(quotes[2] + 1, quotes[3] - quotes[2] - 1), bytes);
    writer_.BeginJson();
    writer_.Add(std::string_view(label_).substr(quotes[5] + 1), bytes);
  }

  CallSyntax syntax_;
  const CallTags& tags_;
  CallWriter writer_;
  Field field_ = Field::kNone;
  std::string label_;
  std::string key_;
  std::string type_;
  std::string unread_;  // all so far, until a call begins
  bool failed_ = false;
};

class TaggedReplyParser final : public ReplyParser {
 public:
  TaggedReplyParser(const Tokenizer& tokenizer, ReasoningTags tags, const ChatPrompt& prompt)
      : tokenizer_(tokenizer),
        tags_(std::move(tags)),
        calls_(prompt.rules),
        part_(prompt.in_reasoning ? Part::kReasoning : Part::kUndecided) {
    for (const Tags& some : {tags_.openers, tags_.closers, tags_.tool_openers, calls_.tags().All()}) {
      for (const std::string_view tag : some) {
        const std::optional<TokenId> token = grammar::FindTag(tokenizer, tag);
        token ? void(token_tags_.emplace(*token, tag)) : text_tags_.push_back(tag);
      }
    }
  }

  void Add(TokenId token, TextDelta& bytes) override {
    if (const auto tag = token_tags_.find(token); tag != token_tags_.end()) {
      Finish(bytes);
      return AddTag(tag->second, bytes);
    }
    if (tokenizer_.IsSpecial(token)) return;
    if (text_tags_.empty()) return AddText(tokenizer_.Bytes(token), bytes);
    for (const char byte : tokenizer_.Bytes(token)) {
      if (byte == '<') Finish(bytes);
      held_ += byte;
      if (IsOneOf(held_, text_tags_)) {
        AddTag(std::exchange(held_, {}), bytes);
      } else if (std::ranges::none_of(text_tags_, [&](std::string_view tag) { return tag.starts_with(held_); })) {
        Finish(bytes);
      }
    }
  }

  void Finish(TextDelta& bytes) override { AddText(std::exchange(held_, {}), bytes); }

  bool in_reasoning() const override { return part_ == Part::kReasoning; }

 private:
  enum class Part { kUndecided, kReasoning, kContent, kCalls };

  void AddTag(std::string_view tag, TextDelta& bytes) {
    if (part_ == Part::kCalls || (!calls_.failed() && IsOneOf(tag, calls_.tags().Openers()))) {
      part_ = Part::kCalls;
      after_tag_ = false;
      calls_.AddTag(tag, bytes);
      if (calls_.failed()) part_ = Part::kContent;
    } else if (part_ != Part::kContent && IsOneOf(tag, in_reasoning() ? tags_.closers : tags_.openers)) {
      part_ = in_reasoning() ? Part::kContent : Part::kReasoning;
      after_tag_ = true;
    } else {
      if (IsOneOf(tag, tags_.tool_openers)) part_ = Part::kContent;
      AddText(tag, bytes);
    }
  }

  void AddText(std::string_view text, TextDelta& bytes) {
    if (after_tag_ && tags_.padded) text.remove_prefix(std::min(text.size(), text.find_first_not_of('\n')));
    if (text.empty()) return;
    after_tag_ = false;
    if (part_ == Part::kCalls) {
      calls_.AddText(text, bytes);
      if (calls_.failed()) part_ = Part::kContent;
      return;
    }
    if (part_ == Part::kUndecided) part_ = Part::kContent;
    (in_reasoning() ? bytes.reasoning : bytes.content) += text;
  }

  const Tokenizer& tokenizer_;
  ReasoningTags tags_;
  CallReader calls_;
  Part part_;
  std::map<TokenId, std::string_view> token_tags_;
  Tags text_tags_;
  std::string held_;  // the start of a tag, perhaps
  bool after_tag_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> NewTaggedReplyParser(const Tokenizer& tokenizer, ReasoningTags tags,
                                                  const ChatPrompt& prompt) {
  return std::make_unique<TaggedReplyParser>(tokenizer, std::move(tags), prompt);
}

}  // namespace caravan
