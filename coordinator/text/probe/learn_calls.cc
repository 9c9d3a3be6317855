// Two calls with two string arguments each are rendered, and cut at the names, keys and values that they were given.
// The pieces in between are markup. Comparing the pieces then shows which part belongs to the section, which to each
// call, and which to each argument. For example, what opens a call is what the text before the first name and the text
// before the second name both end with.
#include "coordinator/text/probe/learn_calls.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <string>
#include <utility>

namespace caravan::text {
namespace {

using namespace sample;
using enum Atom::Kind;
using Arguments = CallSyntax::Arguments;

constexpr size_t kMaxMarkupBytes = 256;

// Cuts a text at words that it is known to contain, from left to right.
class TextScanner {
 public:
  explicit TextScanner(std::string text) : text_(std::move(text)) {}

  // Returns the text up to the next `word`, and moves past the word.
  std::string Until(std::string_view word) {
    const size_t begin = position_;
    const size_t end = std::min(text_.size(), text_.find(word, begin));
    found_all_ &= end < text_.size();
    position_ = std::min(text_.size(), end + word.size());
    return text_.substr(begin, end - begin);
  }

  std::string Rest() const { return text_.substr(position_); }
  bool found_all() const { return found_all_; }

 private:
  std::string text_;
  size_t position_ = 0;
  bool found_all_ = true;
};

// The markup around the words of the sample calls.
struct Pieces {
  std::string before_name;
  std::string name_to_key;
  std::string key_to_value;
  std::string value_to_key;
  std::string value_to_name;  // from one call to the next; empty if there is only one
  std::string after_value;    // of the last call
};

std::string WithoutWhitespace(std::string text) {
  std::erase_if(text, [](char byte) { return kWhitespace.find(byte) != std::string_view::npos; });
  return text;
}

bool IsOneOf(const Atom& atom, std::string_view characters) {
  return atom.kind == kOther && characters.find(atom.text) != std::string_view::npos;
}

AtomSpan DropLast(AtomSpan atoms, size_t count) { return atoms.first(atoms.size() - count); }

Status UnknownArguments() { return Invalid("it writes a call's arguments neither as JSON nor in tags"); }

class CallLearner {
 public:
  CallLearner(const TemplateSampler& sampler, const ReasoningSyntax& reasoning)
      : sampler_(sampler), reasoning_(reasoning) {}

  StatusOr<CallSyntax> Learn() && {
    syntax_.parallel = !sampler_.renderer().conventions.one_call_per_message;
    ASSIGN_OR_RETURN(Pieces pieces, CutSample());
    RETURN_IF_ERROR(CheckPlainAnswer());
    // After this step, `pieces` has only the markup outside the arguments.
    RETURN_IF_ERROR(IsJson(pieces) ? RemoveJson(pieces) : LearnTags(pieces));
    RETURN_IF_ERROR(LearnFrame(pieces));
    AddOtherOpenings();
    syntax_.space_before = HasSpaceAfterContent();
    return std::move(syntax_);
  }

 private:
  void AddOtherOpenings() {
    for (const auto& [rendered, written] : sampler_.renderer().family->opening_variants) {
      const std::optional<Marker> rest = syntax_.Opening().After(Marker(rendered, sampler_.tokenizer()));
      if (!rest) continue;
      const Marker opening = written.empty() ? rest->After(Marker(Marker::kSpace)).value_or(*rest)
                                             : Marker(written, sampler_.tokenizer()) + *rest;
      // Without its first tag, a call must still be unlike ordinary text.
      if (!opening.empty() && CallSyntax{.open_call = opening}.IsBare() == syntax_.IsBare()) {
        syntax_.other_openings.push_back(opening);
      }
    }
  }

  // Returns the text of a call with these arguments, from just after `key`.
  std::string AfterKey(const Json& arguments, std::string_view key) const {
    TextScanner scanner(sampler_.Calls(OneCall(arguments), reasoning_).value_or(MarkedText()).str());
    scanner.Until(key);
    return scanner.Rest();
  }

  StatusOr<Pieces> CutSample() const {
    const Json arguments = {{kStringKey, kValue}, {kOtherStringKey, kValue}};
    ASSIGN_OR_RETURN(const MarkedText text,
                     sampler_.Calls(syntax_.parallel ? TwoCalls(arguments) : OneCall(arguments), reasoning_));
    TextScanner scanner(text.str());
    Pieces pieces = {scanner.Until(kFirstTool), scanner.Until(kStringKey), scanner.Until(kValue),
                     scanner.Until(kOtherStringKey)};
    scanner.Until(kValue);
    if (syntax_.parallel) {
      pieces.value_to_name = scanner.Until(kSecondTool);
      scanner.Until(kValue);
      scanner.Until(kValue);
    }
    pieces.after_value = scanner.Rest();
    if (!scanner.found_all()) return Invalid("it does not write each call's name and then its arguments, in one turn");
    for (const std::string* piece : {&pieces.before_name, &pieces.name_to_key, &pieces.key_to_value,
                                     &pieces.value_to_key, &pieces.value_to_name, &pieces.after_value}) {
      if (piece->size() > kMaxMarkupBytes)
        return Invalid("it writes over {} bytes of text beside a call", kMaxMarkupBytes);
    }
    return pieces;
  }

  // Refuses templates such as gpt-oss's, where the model writes a channel's header that would end up in the content.
  Status CheckPlainAnswer() const {
    ASSIGN_OR_RETURN(const MarkedText prompt, sampler_.GenerationPrompt());
    ASSIGN_OR_RETURN(const Atoms before_content, sampler_.BeforeContent());
    const std::string header =
        JoinAtoms(AtomSpan(before_content).subspan(CommonPrefix(before_content, sampler_.Split(prompt.str()))));
    if (EndOfLast(kWord, sampler_.Split(header.substr(EndOfReasoning(header, reasoning_, sampler_.tokenizer())))) ==
        0) {
      return OkStatus();
    }
    return Invalid("it addresses each part of a reply to a channel or a recipient, as in {:?}", header);
  }

  bool HasSpaceAfterContent() const {
    TextScanner scanner(sampler_.Turn(Reply(kContent, OneCall(Json::object()))).value_or(MarkedText()).str());
    scanner.Until(kContent);
    const std::string between = scanner.Until(kFirstTool);
    return scanner.found_all() && between.find_first_of(kWhitespace) == 0;
  }

  static bool IsJson(const Pieces& pieces) {
    return WithoutWhitespace(pieces.name_to_key).ends_with("{\"") &&
           WithoutWhitespace(pieces.key_to_value) == "\":\"" &&
           WithoutWhitespace(pieces.after_value).starts_with("\"}");
  }

  static Status RemoveJson(Pieces& pieces) {
    pieces.name_to_key.erase(pieces.name_to_key.rfind('{'));
    for (std::string* piece : {&pieces.value_to_name, &pieces.after_value}) piece->erase(0, piece->find('}') + 1);
    return OkStatus();
  }

  Status LearnTags(Pieces& pieces) {
    const Atoms name_to_key = sampler_.Split(pieces.name_to_key);
    const Atoms value_to_key = sampler_.Split(pieces.value_to_key);
    const AtomSpan open_key = TrimStart(AtomSpan(name_to_key).last(CommonSuffix(name_to_key, value_to_key)));
    const AtomSpan closing = TrimEnd(DropLast(value_to_key, open_key.size()));
    const AtomSpan close_value = TrimStart(closing);
    if (open_key.empty() || close_value.empty()) return UnknownArguments();

    syntax_.arguments = Arguments::kTags;
    syntax_.open_key = ToMarker(open_key);
    syntax_.value_padding = ToText(JoinAtoms(DropLast(closing, close_value.size())));
    syntax_.close_value = ToMarker(close_value);
    syntax_.open_value = ToMarker(sampler_.Split(pieces.key_to_value));
    const std::string closer = JoinAtoms(closing);
    RETURN_IF_ERROR(absl::StrContains(closer, kStringKey) ? LearnNesting(pieces, JoinAtoms(open_key), closer)
                                                          : LearnTypes(pieces));

    pieces.name_to_key = JoinAtoms(DropLast(name_to_key, open_key.size()));
    const std::string last_closer = absl::StrReplaceAll(closer, {{kStringKey, kOtherStringKey}});
    if (!pieces.after_value.starts_with(last_closer)) return UnknownArguments();
    for (std::string* piece : {&pieces.value_to_name, &pieces.after_value}) piece->erase(0, last_closer.size());
    return OkStatus();
  }

  // The tag that closes a value repeats its key, as in XML.
  Status LearnNesting(const Pieces& pieces, const std::string& open_key, const std::string& closer) {
    TextScanner closing(closer);
    syntax_.arguments = Arguments::kNestedTags;
    syntax_.close_value = ToText(closing.Until(kStringKey));
    TextScanner array(AfterKey({{kArrayKey, Json::array({kValue})}}, kArrayKey));
    array.Until(open_key);
    syntax_.item_key = array.Until(pieces.key_to_value + kValue);
    const bool is_xml = closing.Rest() == pieces.key_to_value && syntax_.value_padding.empty() && array.found_all();
    return is_xml && !syntax_.close_value.empty() ? OkStatus() : UnknownArguments();
  }

  // Values of different types may have different markup before them. It may differ in one word, the TYPE.
  Status LearnTypes(const Pieces& pieces) {
    constexpr int kInteger = 7654321;
    const std::string after_boolean = AfterKey({{kBooleanKey, true}}, kBooleanKey);
    syntax_.python_constants = absl::StrContains(after_boolean, "True");
    const Atoms string = sampler_.Split(pieces.key_to_value);
    const Atoms integer =
        sampler_.Split(TextScanner(AfterKey({{kIntegerKey, kInteger}}, kIntegerKey)).Until(std::to_string(kInteger)));
    if (string == integer) return string.empty() ? UnknownArguments() : OkStatus();

    const size_t type = CommonPrefix(string, integer);
    const size_t after_type = CommonSuffix(string, integer);
    if (type == 0 || after_type == 0 || type + 1 + after_type != string.size() || string.size() != integer.size() ||
        string[type].kind != kWord) {
      return UnknownArguments();
    }
    const AtomSpan before = AtomSpan(string).first(type);
    const AtomSpan after = AtomSpan(string).last(after_type);
    syntax_.open_type = ToMarker(before);
    syntax_.open_typed_value = ToMarker(after);
    syntax_.string_type = string[type].text;
    if (CommonPrefix(integer, sampler_.Split(after_boolean)) > type) syntax_.other_type = integer[type].text;

    // A type in tags of its own can be left out.
    const bool has_own_tags =
        before.size() > 1 && after.size() > 1 && before.back().kind == kTag && after[0].kind == kTag;
    syntax_.open_value = has_own_tags ? ToMarker(TrimEnd(DropLast(before, 1))) + Marker(Marker::kSpace) +
                                            ToMarker(TrimStart(after.subspan(1)))
                                      : Marker();
    return OkStatus();
  }

  // Divides the markup outside the arguments among the section, the calls and their separator.
  Status LearnFrame(const Pieces& pieces) {
    const Atoms opening = sampler_.Split(pieces.before_name);
    const Atoms between = sampler_.Split(pieces.value_to_name);
    const Atoms closing = sampler_.Split(pieces.after_value);
    const AtomSpan open_call =
        syntax_.parallel ? TrimStart(AtomSpan(opening).last(CommonSuffix(opening, between))) : AtomSpan(opening);
    if (open_call.empty()) return Invalid("it does not mark the start of each call");
    const AtomSpan rest = syntax_.parallel ? DropLast(between, open_call.size()) : AtomSpan(closing);
    const size_t close_call = CommonPrefix(rest, closing);

    syntax_.open_section = ToMarker(Trim(DropLast(opening, open_call.size())));
    syntax_.close_call = ToMarker(Trim(rest.first(close_call)));
    syntax_.separator = ToMarker(Trim(rest.subspan(close_call)));
    syntax_.close_section = ToMarker(TrimStart(AtomSpan(closing).subspan(close_call)), /*loose_ends=*/true);
    LearnName(open_call, sampler_.Split(pieces.name_to_key));
    return OkStatus();
  }

  void LearnName(AtomSpan open_call, AtomSpan close_name) {
    const size_t prefix = EndOfLast(kTag, open_call);
    if (prefix > 0 && close_name.size() > 2 && close_name[0].kind == kOther && close_name[1].kind == kNumber) {
      syntax_.numbered_name = {JoinAtoms(TrimStart(open_call.subspan(prefix))), close_name[0].text};
      open_call = open_call.first(prefix);
      close_name = TrimStart(close_name.subspan(2));
    }
    syntax_.open_call = ToMarker(open_call, /*loose_ends=*/true);
    syntax_.close_name = ToMarker(TrimEnd(close_name), /*loose_ends=*/true);
  }

  Marker ToText(std::string_view text) const { return Marker(text, sampler_.tokenizer()); }

  // Models do not keep exactly to a template's layout, so whitespace becomes a wildcard wherever it is only layout.
  // At a marker's ends it touches a key or a value and stays as it is, unless `loose_ends`.
  Marker ToMarker(AtomSpan atoms, bool loose_ends = false) const {
    const bool json = syntax_.arguments == Arguments::kJson;
    const auto is_punctuation = [&](const Atom& atom) { return json && IsOneOf(atom, "{}[]:,"); };
    const auto is_bracket = [&](const Atom& atom) { return json && IsOneOf(atom, "{}[]"); };
    const auto is_layout = [&](size_t i) {
      if (i == 0 || i + 1 == atoms.size()) return loose_ends;
      return absl::StrContains(atoms[i].text, "\n") || is_punctuation(atoms[i - 1]) || is_punctuation(atoms[i + 1]) ||
             (atoms[i - 1].kind == kTag && atoms[i + 1].kind == kTag);
    };
    Marker marker;
    std::string text;
    const auto add = [&](Marker::Wildcard wildcard) {
      marker = marker + ToText(std::exchange(text, {})) + Marker(wildcard);
    };
    for (size_t i = 0; i < atoms.size(); ++i) {
      const Atom& atom = atoms[i];
      const bool beside_bracket =
          i > 0 && (is_bracket(atoms[i - 1]) || (is_bracket(atom) && atoms[i - 1].kind != kWord));
      if (atom.kind == kSpace && is_layout(i)) {
        add(Marker::kSpace);
        continue;
      }
      if (beside_bracket) add(Marker::kSpace);
      atom.kind == kId ? add(Marker::kId) : atom.kind == kNumber ? add(Marker::kNumber) : void(text += atom.text);
    }
    return marker + ToText(text);
  }

  const TemplateSampler& sampler_;
  const ReasoningSyntax& reasoning_;
  CallSyntax syntax_;
};

}  // namespace

StatusOr<CallSyntax> LearnCalls(const TemplateSampler& sampler, const ReasoningSyntax& reasoning) {
  return CallLearner(sampler, reasoning).Learn();
}

}  // namespace caravan::text
