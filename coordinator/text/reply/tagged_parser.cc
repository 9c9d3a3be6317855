// The streaming parser of a reply in a TaggedFormat. It is a state machine: each state waits for a few markers, and
// says where the text between them goes.
#include <absl/strings/ascii.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "coordinator/text/reply/call_writer.h"
#include "coordinator/text/reply/element_reader.h"
#include "coordinator/text/reply/tagged_format.h"

namespace caravan::text {
namespace {

using grammar::Symbol;

// Kimi K2 writes functions.NAME:n, but also imitates ids that clients have rewritten, such as functions_NAME_n.
const ReplyRules::Tool* FindNumberedTool(const ReplyRules& rules, std::string_view prefix, std::string_view label) {
  std::string_view name = label;
  if (!prefix.empty() && name.starts_with(prefix.substr(0, prefix.size() - 1))) {
    name.remove_prefix(std::min(name.size(), prefix.size()));
  }
  for (const std::string_view candidate : {name.substr(0, name.find_last_not_of("0123456789")), name, label}) {
    if (const ReplyRules::Tool* tool = rules.FindTool(candidate)) return tool;
  }
  return rules.tools.size() == 1 ? rules.tools.data() : nullptr;
}

class TaggedParser final : public ReplyParser {
 public:
  TaggedParser(const TaggedFormat& format, bool in_reasoning, std::shared_ptr<const ReplyRules> rules)
      : format_(format), rules_(std::move(rules)), calls_(rules_ ? format.calls() : nullptr), writer_(rules_) {
    const ReasoningSyntax& reasoning = format.reasoning();
    for (const Marker& marker : reasoning.openers) AddMarkerTokens(marker);
    for (const Marker& marker : reasoning.closers) AddMarkerTokens(marker);
    if (reasoning.ended_by_calls && !format.triggers().empty()) AddMarkerTokens(format.triggers()[0]);
    for (const CallSyntax* syntax : {calls_, rules_ ? format.default_calls() : nullptr}) {
      if (syntax == nullptr) continue;
      for (const Marker* marker :
           {&syntax->open_section, &syntax->separator, &syntax->close_section, &syntax->open_call, &syntax->close_name,
            &syntax->close_call, &syntax->open_key, &syntax->open_value, &syntax->open_type, &syntax->open_typed_value,
            &syntax->close_value}) {
        AddMarkerTokens(*marker);
      }
      for (const Marker& opening : syntax->other_openings) AddMarkerTokens(opening);
    }
    Enter(in_reasoning ? State::kReasoning : reasoning.openers.empty() ? State::kAnswerStart : State::kStart);
  }

  void Add(TokenId token, TextDelta& bytes) override {
    if (marker_tokens_.contains(token)) {
      held_.push_back(grammar::kFirstControl + token);
      return Scan(/*at_end=*/false, bytes);
    }
    if (format_.tokenizer().IsSpecial(token)) return;
    const std::string text = format_.tokenizer().Bytes(token);
    if (held_.empty() && !expects_text_marker_ && !InCalls()) return AddText(text, bytes);
    for (const char byte : text) {
      held_.push_back(static_cast<unsigned char>(byte));
      Scan(/*at_end=*/false, bytes);
    }
  }

  // Half a marker is text in reasoning and content, but is dropped in calls, which must not show their markup.
  void Finish(TextDelta& bytes) override {
    if (InCalls() && format_.bare_calls() && writer_.calls() == 0) AbandonCalls(bytes);
    if (!InCalls()) Scan(/*at_end=*/true, bytes);
    bytes.content += std::exchange(held_space_, {});
  }

  bool in_reasoning() const override { return state_ == State::kReasoning; }

 private:
  enum class State {
    kStart,  // only whitespace so far, so reasoning may still open
    kReasoning,
    kAnswerStart,  // the content has only whitespace so far, so a bare call may still come
    kContent,
    kBetweenCalls,  // this and all later states are within the calls
    kName,
    kJson,
    kBetweenArguments,
    kKey,
    kType,
    kValue,
    kClosingKey,  // a nested element's closing tag repeats its key
  };

  enum class Event {
    kOpenReasoning,
    kCloseReasoning,
    kTrigger,
    kOpenCall,
    kOpenDefaultCall,
    kCloseName,
    kCloseCall,
    kOpenKey,
    kOpenType,
    kOpenValue,
    kCloseValue,
    kCloseElement,
  };

  struct Expected {
    const Marker* marker;
    Event event;
  };

  void AddMarkerTokens(const Marker& marker) {
    for (const Symbol symbol : marker.symbols()) {
      if (symbol >= grammar::kFirstControl) marker_tokens_.insert(symbol - grammar::kFirstControl);
    }
  }

  bool InCalls() const { return state_ >= State::kBetweenCalls; }
  bool IsNested() const { return calls_->arguments == CallSyntax::Arguments::kNestedTags; }

  void Enter(State state) {
    state_ = state;
    expected_.clear();
    InCalls() ? ExpectInCalls() : ExpectInText();
    expects_text_marker_ =
        std::ranges::any_of(expected_, [](const Expected& next) { return !next.marker->StartsWithControl(); });
  }

  void Expect(const Marker& marker, Event event) {
    if (!marker.empty()) expected_.push_back({&marker, event});
  }

  void ExpectInText() {
    const ReasoningSyntax& reasoning = format_.reasoning();
    if (state_ == State::kStart) {
      for (const Marker& opener : reasoning.openers) Expect(opener, Event::kOpenReasoning);
    }
    if (in_reasoning() || (state_ == State::kStart && reasoning.lone_closer)) {
      for (const Marker& closer : reasoning.closers) Expect(closer, Event::kCloseReasoning);
    }
    const bool at_start = state_ == State::kStart || state_ == State::kAnswerStart;
    if (format_.bare_calls() ? calls_ != nullptr && at_start
                             : calls_ != nullptr || (in_reasoning() && reasoning.ended_by_calls)) {
      for (const Marker& trigger : format_.triggers()) Expect(trigger, Event::kTrigger);
    }
  }

  void ExpectInCalls() {
    const CallSyntax& calls = *calls_;
    const bool between = state_ == State::kBetweenCalls || state_ == State::kBetweenArguments ||
                         (state_ == State::kName && calls.close_name.empty());
    if (state_ == State::kBetweenCalls) {
      for (const Marker& opening : format_.calls()->other_openings) Expect(opening, Event::kOpenCall);
    }
    if (state_ == State::kName) Expect(calls.close_name, Event::kCloseName);
    if (state_ == State::kKey) Expect(calls.open_value, Event::kOpenValue);
    if (state_ == State::kKey) Expect(calls.open_type, Event::kOpenType);
    if (state_ == State::kType) Expect(calls.open_typed_value, Event::kOpenValue);
    if (state_ == State::kValue) Expect(calls.close_value, Event::kCloseValue);
    if (state_ == State::kValue && !calls.value_padding.empty()) Expect(padded_close_value_, Event::kCloseValue);
    if (state_ == State::kClosingKey) Expect(calls.open_value, Event::kCloseElement);
    if (IsNested() && !between) {
      if (state_ == State::kValue) Expect(calls.open_key, Event::kOpenKey);
      return;
    }
    // No name, key or value holds a control token, so such a marker also ends one whose own closer is missing.
    const auto expect_delimiter = [&](const Marker& marker, Event event) {
      if (between || marker.StartsWithControl()) Expect(marker, event);
    };
    if (state_ != State::kBetweenCalls) expect_delimiter(calls.open_key, Event::kOpenKey);
    expect_delimiter(calls.close_call, Event::kCloseCall);
    if (IsNested() && state_ != State::kBetweenCalls) return;  // a key could spell the other markers
    expect_delimiter(calls.close_section, Event::kCloseCall);
    expect_delimiter(format_.calls()->open_call, Event::kOpenCall);
    if (format_.default_calls() != nullptr)
      expect_delimiter(format_.default_calls()->open_call, Event::kOpenDefaultCall);
  }

  // Consumes the held symbols, except those that may be the start of a marker. The longest marker wins.
  void Scan(bool at_end, TextDelta& bytes) {
    while (!held_.empty()) {
      size_t longest = 0;
      Event event{};
      for (const Expected& next : expected_) {
        const Marker::Match match = next.marker->MatchStart(held_);
        if (match.needs_more && !at_end) return;
        if (match.length > longest) std::tie(longest, event) = std::pair(match.length, next.event);
      }
      if (longest == 0) {
        AddText(Take(1), bytes);
      } else if (event == Event::kTrigger) {
        BeginCalls(bytes);
      } else {
        Take(longest);
        InCalls() ? OnCallMarker(event, bytes) : OnReasoningMarker(event);
      }
    }
  }

  // Removes held symbols, and returns their text.
  std::string Take(size_t count) {
    std::string text;
    for (size_t i = 0; i < count; ++i) text += SymbolText(held_[i], format_.tokenizer());
    held_.erase(held_.begin(), held_.begin() + static_cast<ptrdiff_t>(count));
    if (InCalls() && writer_.calls() == 0) before_first_call_ += text;
    return text;
  }

  void OnReasoningMarker(Event event) {
    held_space_.clear();
    after_reasoning_marker_ = true;
    Enter(event == Event::kOpenReasoning ? State::kReasoning : State::kAnswerStart);
  }

  // The trigger stays held, since it may be the start of open_call.
  void BeginCalls(TextDelta& bytes) {
    after_reasoning_marker_ = false;
    if (calls_ == nullptr) return Enter(State::kContent);
    (calls_->space_before || format_.bare_calls() ? before_first_call_ : bytes.content) +=
        std::exchange(held_space_, {});
    Enter(State::kBetweenCalls);
  }

  // What looked like calls is content after all, as is the rest of the reply.
  void AbandonCalls(TextDelta& bytes) {
    bytes.content += std::exchange(before_first_call_, {});
    calls_ = nullptr;
    Enter(State::kContent);
  }

  void OnCallMarker(Event event, TextDelta& bytes) {
    if (state_ == State::kName && !BeginCall(bytes)) return AbandonCalls(bytes);
    switch (event) {
      case Event::kOpenCall:
      case Event::kOpenDefaultCall:
        EndCall(bytes);
        calls_ = event == Event::kOpenCall ? format_.calls() : format_.default_calls();
        padded_close_value_ = calls_->value_padding + calls_->close_value;
        name_.clear();
        return Enter(State::kName);
      case Event::kCloseName:
        if (calls_->arguments != CallSyntax::Arguments::kJson) return Enter(State::kBetweenArguments);
        writer_.BeginJson();
        return Enter(State::kJson);
      case Event::kOpenKey:
        if (!IsNested()) writer_.EndArgument(bytes);
        key_.clear();
        type_.clear();
        return Enter(State::kKey);
      case Event::kOpenType:
        return Enter(State::kType);
      case Event::kOpenValue:
        BeginValue(bytes);
        return Enter(State::kValue);
      case Event::kCloseValue:
        if (IsNested()) return Enter(State::kClosingKey);
        writer_.EndArgument(bytes);
        return Enter(State::kBetweenArguments);
      case Event::kCloseElement:
        if (elements_) elements_->Close(bytes);
        return Enter(elements_ && elements_->in_element() ? State::kValue : State::kBetweenArguments);
      default:
        EndCall(bytes);
        return Enter(State::kBetweenCalls);
    }
  }

  // Returns false if this is the first call and it names no tool. A later such call is dropped.
  bool BeginCall(TextDelta& bytes) {
    absl::StripAsciiWhitespace(&name_);
    const ReplyRules::Tool* tool = calls_->numbered_name
                                       ? FindNumberedTool(*rules_, calls_->numbered_name->prefix, name_)
                                       : rules_->FindTool(name_);
    writer_.BeginCall(tool, bytes);
    if (tool != nullptr && IsNested()) elements_.emplace(rules_->shapes, tool->arguments, calls_->item_key, writer_);
    return writer_.calls() > 0;
  }

  void EndCall(TextDelta& bytes) {
    if (elements_) elements_->EndCall(bytes);
    elements_.reset();
    writer_.EndCall(bytes);
  }

  void BeginValue(TextDelta& bytes) {
    if (elements_) return elements_->Open(key_, bytes);
    const bool is_string = !type_.empty() && type_ == calls_->string_type;
    writer_.BeginArgument(key_, is_string ? CallWriter::ValueType::kString : CallWriter::ValueType::kFromSchema, bytes);
  }

  void AddText(std::string_view text, TextDelta& bytes) {
    if (after_reasoning_marker_ && format_.reasoning().padded) {
      text.remove_prefix(std::min(text.size(), text.find_first_not_of('\n')));
    }
    if (text.empty()) return;
    after_reasoning_marker_ = false;
    if (in_reasoning()) return void(bytes.reasoning += text);
    if (!InCalls()) return AddContent(text, bytes);
    if (state_ == State::kName) return AddToName(text, bytes);
    if (state_ == State::kKey) key_ += text;
    if (state_ == State::kType) type_ += text;
    if (state_ == State::kValue) elements_ ? elements_->AddText(text, bytes) : writer_.Add(text, bytes);
    if (state_ != State::kJson) return;
    writer_.Add(text, bytes);
    if (!writer_.in_json()) Enter(State::kBetweenCalls);
  }

  // Trailing whitespace is held back for as long as it may turn out to lead up to the reasoning or the calls.
  void AddContent(std::string_view text, TextDelta& bytes) {
    const size_t end = text.find_last_not_of(kWhitespace) + 1;
    if (end > 0) {
      bytes.content.append(std::exchange(held_space_, {})).append(text.substr(0, end));
      if (state_ != State::kContent) Enter(State::kContent);
    }
    const bool before_calls =
        calls_ != nullptr && (format_.bare_calls() ? state_ == State::kAnswerStart : calls_->space_before);
    (state_ == State::kStart || before_calls ? held_space_ : bytes.content) += text.substr(end);
  }

  // Text that merely begins like a bare call is given up as soon as it can name no tool, so that it streams.
  void AddToName(std::string_view text, TextDelta& bytes) {
    name_ += text;
    const auto begins_so = [&](const ReplyRules::Tool& tool) { return tool.name.starts_with(name_); };
    if (format_.bare_calls() && writer_.calls() == 0 && std::ranges::none_of(rules_->tools, begins_so)) {
      AbandonCalls(bytes);
    }
  }

  const TaggedFormat& format_;
  const std::shared_ptr<const ReplyRules> rules_;
  const CallSyntax* calls_;  // null while calls are content
  std::set<TokenId> marker_tokens_;
  Marker padded_close_value_;

  State state_ = State::kStart;
  std::vector<Expected> expected_;
  bool expects_text_marker_ = false;
  std::vector<Symbol> held_;  // the start of an expected marker
  std::string held_space_;
  bool after_reasoning_marker_ = false;

  CallWriter writer_;
  std::optional<ElementReader> elements_;
  std::string before_first_call_;  // the text of the calls, until one of them has named a tool
  std::string name_;
  std::string key_;
  std::string type_;
};

}  // namespace

std::unique_ptr<ReplyParser> TaggedFormat::NewParser(bool in_reasoning, std::shared_ptr<const ReplyRules> rules) const {
  return std::make_unique<TaggedParser>(*this, in_reasoning, std::move(rules));
}

}  // namespace caravan::text
