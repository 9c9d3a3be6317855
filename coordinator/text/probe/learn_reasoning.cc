#include "coordinator/text/probe/learn_reasoning.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <string>
#include <vector>

namespace caravan::text {
namespace {

using namespace sample;
using enum Atom::Kind;

constexpr std::string_view kUsualOpeners[] = {"<think>", "[THINK]"};
constexpr size_t kMaxMarkerBytes = 128;

std::string CloserOf(std::string_view opener) { return std::string(opener).insert(1, "/"); }

class ReasoningLearner {
 public:
  explicit ReasoningLearner(const TemplateSampler& sampler)
      : sampler_(sampler), before_content_(sampler.BeforeContent().value_or(Atoms())) {}

  ReasoningSyntax Learn(std::string_view source) && {
    // Some templates keep reasoning only in a turn with calls.
    const bool in_history =
        LearnFromTurn(Reply(kContent)) || LearnFromTurn(Reply("", OneCall(Json::object()))) || LearnPhrases();

    std::vector<ThinkingOptions> options = {{}, {.enabled = true}, {.enabled = false}};
    for (const std::string& effort : sampler_.renderer().family->efforts) options.push_back({.effort = effort});
    for (const ThinkingOptions& thinking : options) LearnFromPrompt(thinking, /*sets_padding=*/!in_history);

    for (const std::string_view opener : kUsualOpeners) {
      const bool mentioned = source.find(opener) != source.npos || source.find(CloserOf(opener)) != source.npos;
      if (!syntax_.openers.empty() || !mentioned) continue;
      AddPair(opener, CloserOf(opener));
      syntax_.padded = true;
    }

    const std::string lead = JoinAtoms(before_content_);
    const auto in_lead = [&](const Marker& marker) {
      return absl::StrContains(lead, marker.Text(sampler_.tokenizer()));
    };
    syntax_.lone_closer =
        std::ranges::any_of(syntax_.closers, in_lead) && std::ranges::none_of(syntax_.openers, in_lead);
    return std::move(syntax_);
  }

 private:
  void AddPair(std::string_view opener, std::string_view closer) {
    if (opener.size() > kMaxMarkerBytes || closer.size() > kMaxMarkerBytes) return;
    Marker opening(opener, sampler_.tokenizer());
    if (std::ranges::count(syntax_.openers, opening) > 0) return;
    syntax_.openers.push_back(std::move(opening));
    syntax_.closers.emplace_back(closer, sampler_.tokenizer());
  }

  bool LearnFromTurn(ChatMessage reply) {
    reply.reasoning = kReasoning;
    const std::string turn = sampler_.Turn(reply, {.enabled = true}).value_or(MarkedText()).str();
    const size_t begin = turn.find(kReasoning);
    if (begin == std::string::npos) return false;
    const size_t end = begin + reply.reasoning->size();
    const Atoms before = sampler_.Split(turn.substr(0, begin));
    const Atoms after = sampler_.Split(turn.substr(end, turn.find(kContent, end) - end));

    // The opener starts at the last tag before the reasoning. If a plain answer has that tag too, it is only the turn's
    // header.
    const size_t tag_end = EndOfLast(kTag, before);
    const AtomSpan closing = TrimStart(after);
    if (tag_end == 0 || closing.empty() || closing[0].kind != kTag) return false;
    const AtomSpan opener = TrimEnd(AtomSpan(before).subspan(tag_end - 1));
    if (CommonSuffix(opener, TrimEnd(before_content_)) == opener.size()) return false;

    // The closer is the next tag. It also takes in any words before the content, such as the next message's role.
    const size_t length = reply.tool_calls.empty() ? std::max<size_t>(1, EndOfLast(kWord, closing)) : 1;
    AddPair(JoinAtoms(opener), JoinAtoms(closing.first(length)));
    syntax_.padded = length < closing.size() && closing[length].text.starts_with('\n') && reply.tool_calls.empty();
    syntax_.padded |= after[0].text.starts_with('\n');
    return true;
  }

  // Some templates have phrases in place of tags. The generation prompt ends with the one that opens the reasoning.
  bool LearnPhrases() {
    ChatMessage reply = Reply(kContent);
    reply.reasoning = kReasoning;
    const std::string turn = sampler_.Turn(reply, {.enabled = true}).value_or(MarkedText()).str();
    const std::string header = JoinAtoms(before_content_);
    const std::string prompt = sampler_.GenerationPrompt({.enabled = true}).value_or(MarkedText()).str();
    if (!prompt.starts_with(header) || !turn.starts_with(header + kReasoning)) return false;
    const size_t end = header.size() + reply.reasoning->size();
    const std::string opener(absl::StripAsciiWhitespace(prompt.substr(header.size())));
    const std::string closer(absl::StripAsciiWhitespace(turn.substr(end, turn.find(kContent, end) - end)));
    if (opener.empty() || closer.empty()) return false;
    AddPair(opener, closer);
    syntax_.padded = true;
    return true;
  }

  // A prompt that ends with <think> or </think> gives both, whatever else the tag's name has.
  void LearnFromPrompt(const ThinkingOptions& thinking, bool sets_padding) {
    const Atoms prompt = sampler_.Split(sampler_.GenerationPrompt(thinking).value_or(MarkedText()).str());
    const AtomSpan trimmed = TrimEnd(prompt);
    if (trimmed.empty() || trimmed.back().kind != kTag) return;
    std::string tag = trimmed.back().text;
    if (!absl::StrContains(absl::AsciiStrToLower(tag), "think")) return;
    if (tag[1] == '/') tag.erase(1, 1);
    if (!absl::ascii_isalpha(tag[1])) return;
    AddPair(tag, CloserOf(tag));
    if (sets_padding) syntax_.padded |= prompt.back().text.starts_with('\n');
  }

  const TemplateSampler& sampler_;
  const Atoms before_content_;
  ReasoningSyntax syntax_;
};

}  // namespace

ReasoningSyntax LearnReasoning(const TemplateSampler& sampler, std::string_view source) {
  ReasoningSyntax syntax = ReasoningLearner(sampler).Learn(source);
  syntax.ended_by_calls = !syntax.openers.empty() && sampler.renderer().family->calls_end_reasoning;
  return syntax;
}

}  // namespace caravan::text
