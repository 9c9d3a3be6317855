#include "coordinator/text/grammar/grammar_constraint.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "coordinator/text/grammar/matcher.h"
#include "coordinator/text/grammar/token_index.h"

namespace caravan::text::grammar {
namespace {

void Remove(TokenId token, TokenMask& mask) {
  mask.words[token / TokenMask::kWordBits] &= ~(1U << token % TokenMask::kWordBits);
}

void Merge(const TokenMask& more, TokenMask& mask) {
  for (size_t i = 0; i < more.words.size(); ++i) mask.words[i] |= more.words[i];
}

// Computes the mask of the tokens that may come next. Most tokens stay inside the lexeme that they begin in, and those
// are cached. Only the few that leave it are followed
// through the grammar.
class MaskWriter {
 public:
  MaskWriter(const Grammar& grammar, const TokenIndex& index) : matcher_(grammar), index_(index), mask_(Empty()) {}

  TokenMask Write(const Frontier& frontier) && {
    for (const Stack& terminal : frontier.terminals) {
      const Rule& rule = *terminal->rule;
      if (rule.kind == Rule::Kind::kText) AddText(terminal);
      if (rule.kind == Rule::Kind::kFree) AddAllBut(rule.tokens);
      for (const TokenId token : rule.tokens) {
        if (rule.kind == Rule::Kind::kControl) mask_.Add(token);
      }
    }
    // Only a vocabulary that cannot spell some byte can be left with an empty mask.
    if (frontier.can_end ||
        std::all_of(mask_.words.begin(), mask_.words.end(), [](uint32_t word) { return word == 0; })) {
      for (const TokenId token : index_.stop_tokens()) mask_.Add(token);
    }
    return std::move(mask_);
  }

 private:
  // An index into `states_`.
  using StateId = int;
  static constexpr StateId kRejected = 0;

  TokenMask Empty() const { return {std::vector<uint32_t>(TokenMask::WordsFor(index_.size()))}; }

  void AddAllBut(const std::vector<TokenId>& excepted) {
    TokenMask mask = *index_.everything();
    for (const TokenId token : excepted) Remove(token, mask);
    for (const TokenId token : index_.stop_tokens()) Remove(token, mask);
    Merge(mask, mask_);
  }

  void AddText(const Stack& text) {
    const std::shared_ptr<const LexemeTokens> allowed = index_.TokensOf(text->rule->lexeme, text->cursor);
    if (text->name && !Matcher::HasSpareNames(text->rule->lexeme, text->cursor)) {
      TokenMask inside = Empty();
      AddInside(*allowed, *text, inside);
      for (const std::string_view suffix : Matcher::TakenSuffixes(*text)) RemoveDeadEnds(text, suffix, inside);
      Merge(inside, mask_);
    } else {
      AddInside(*allowed, *text, mask_);
    }
    if (!allowed->exits.empty()) AddExits(*allowed, *text);
  }

  // Adds the tokens that run past the end of `text`. What may follow does not depend on the text's bytes, so all exits
  // share one state. The exception is a member's name that may be taken already, may be among the last unused ones, or
  // may come again within the same token.
  void AddExits(const LexemeTokens& allowed, const Frame& text) {
    states_.assign(1, {});
    steps_.clear();
    const Lexeme& lexeme = text.rule->lexeme;
    const auto leave = [&](std::string_view bytes) {
      const std::optional<Stack> left = Matcher::Leave(text, bytes);
      return left ? Keep({*left}) : kRejected;
    };
    const bool scarce = !lexeme.closer || !Matcher::HasSpareNames(lexeme, text.cursor);
    absl::flat_hash_set<std::string_view> taken;
    if (text.name && !scarce) {
      const std::vector<std::string_view> suffixes = Matcher::TakenSuffixes(text);
      taken = {suffixes.begin(), suffixes.end()};
    }
    const StateId after_any = leave("\xFF");  // no name has this byte
    for (const auto& [node, length] : allowed.exits) {
      const int whole_length = text.cursor.length + length;
      if (whole_length < lexeme.language.min || whole_length > lexeme.language.max) continue;
      const char byte = index_.node(node).byte;
      StateId after = after_any;
      if (text.name) {
        const std::string_view inside = index_.PathTo(node).substr(0, index_.node(node).depth - 1);
        if (scarce || taken.contains(inside) || IsBelow(node, byte)) after = leave(inside);
      }
      AddFrom(node, after);
    }
  }

  bool IsBelow(int node, char byte) const {
    for (int below = node + 1; below < index_.node(node).end; ++below) {
      if (index_.node(below).byte == byte) return true;
    }
    return false;
  }

  static void AddInside(const LexemeTokens& allowed, const Frame& text, TokenMask& mask) {
    const Language& language = text.rule->lexeme.language;
    const int slack = language.max - text.cursor.length - language.automaton->Distance(text.cursor.state);
    if (slack + 1 >= std::ssize(allowed.by_growth) && !allowed.all.words.empty()) return Merge(allowed.all, mask);
    for (int growth = 0; growth <= slack && growth < std::ssize(allowed.by_growth); ++growth) {
      for (const TokenId token : allowed.by_growth[growth]) mask.Add(token);
    }
  }

  // `suffix` would complete a name that is taken. Among the tokens that it begins with, this removes those after which
  // no unused name is possible.
  void RemoveDeadEnds(const Stack& text, std::string_view suffix, TokenMask& mask) const {
    Stacks stacks = {text};
    int parent = TokenIndex::kRoot;
    for (const char byte : suffix) {
      int node = parent + 1;
      while (node < index_.node(parent).end && index_.node(node).byte != byte) node = index_.node(node).end;
      if (node == index_.node(parent).end) return;
      stacks = matcher_.Step(stacks, static_cast<unsigned char>(byte));
      std::erase_if(stacks, [&](const Stack& stack) { return stack->parent != text->parent; });
      for (const TokenId token : index_.TokensAt(node)) {
        if (stacks.empty()) Remove(token, mask);
      }
      parent = node;
    }
  }

  // Adds the allowed tokens at and below a trie node. `before` is the state ahead of the node's own byte.
  void AddFrom(int node, StateId before) {
    const StateId state = Step(before, index_.node(node).byte);
    if (state == kRejected) return;
    for (const TokenId token : index_.TokensAt(node)) mask_.Add(token);
    for (int child = node + 1; child < index_.node(node).end; child = index_.node(child).end) AddFrom(child, state);
  }

  // Many tokens end with the same bytes, so steps are memoized.
  StateId Step(StateId state, char byte) {
    const auto [step, added] = steps_.try_emplace({state, byte});
    if (added) step->second = Keep(matcher_.Step(states_[state], static_cast<unsigned char>(byte)));
    return step->second;
  }

  StateId Keep(Stacks stacks) {
    if (stacks.empty()) return kRejected;
    states_.push_back(std::move(stacks));
    return static_cast<StateId>(states_.size()) - 1;
  }

  Matcher matcher_;
  const TokenIndex& index_;
  TokenMask mask_;
  std::vector<Stacks> states_;  // after the text whose exits are being followed
  absl::flat_hash_map<std::pair<StateId, char>, StateId> steps_;
};

class Unconstrained final : public coordinator::Constraint, public std::enable_shared_from_this<Unconstrained> {
 public:
  explicit Unconstrained(std::shared_ptr<const TokenMask> everything) : everything_(std::move(everything)) {}

  std::shared_ptr<const coordinator::Constraint> After(TokenId /*token*/) const override { return shared_from_this(); }
  bool IsFree() const override { return true; }
  std::shared_ptr<const TokenMask> Allowed() const override { return everything_; }

 private:
  std::shared_ptr<const TokenMask> everything_;
};

class GrammarState final : public coordinator::Constraint, public std::enable_shared_from_this<GrammarState> {
 public:
  GrammarState(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index, Stacks stacks)
      : grammar_(std::move(grammar)), index_(std::move(index)), stacks_(std::move(stacks)) {}

  std::shared_ptr<const coordinator::Constraint> After(TokenId token) const override {
    if (token < 0 || token >= index_->size()) return nullptr;
    const Matcher matcher(*grammar_);
    const TokenIndex::Kind kind = index_->KindOf(token);
    if (kind == TokenIndex::Kind::kStop) {
      const bool allowed = matcher.CanEnd(stacks_) || (has_mask_ && mask_->Has(token));
      return allowed ? std::make_shared<const Unconstrained>(index_->everything()) : nullptr;
    }
    Stacks next = kind == TokenIndex::Kind::kControl ? matcher.Step(stacks_, kFirstControl + token)
                                                     : matcher.Step(stacks_, index_->Bytes(token));
    if (next.empty()) return nullptr;
    if (next == stacks_) return shared_from_this();  // as in free text, which thus has one mask
    return std::make_shared<const GrammarState>(grammar_, index_, std::move(next));
  }

  // Every token is allowed in free text if the output may end there, and if each token that the text excludes begins
  // another rule.
  bool IsFree() const override {
    const auto is_free = [](const Stack& stack) { return stack != nullptr && stack->rule->kind == Rule::Kind::kFree; };
    const auto text = std::find_if(stacks_.begin(), stacks_.end(), is_free);
    if (text == stacks_.end()) return false;
    std::call_once(free_known_, [&] {
      const std::vector<TokenId>& excepted = (*text)->rule->tokens;
      const Matcher matcher(*grammar_);
      free_ = matcher.CanEnd(stacks_) && std::all_of(excepted.begin(), excepted.end(), [&](TokenId token) {
                return !matcher.Step(stacks_, kFirstControl + token).empty();
              });
    });
    return free_;
  }

  std::shared_ptr<const TokenMask> Allowed() const override {
    std::call_once(mask_known_, [&] {
      mask_ =
          std::make_shared<const TokenMask>(MaskWriter(*grammar_, *index_).Write(Matcher(*grammar_).Expand(stacks_)));
      has_mask_ = true;
    });
    return mask_;
  }

 private:
  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  Stacks stacks_;
  mutable std::once_flag free_known_;
  mutable bool free_ = false;
  mutable std::once_flag mask_known_;
  mutable std::shared_ptr<const TokenMask> mask_;
  mutable std::atomic<bool> has_mask_ = false;
};

}  // namespace

std::shared_ptr<const coordinator::Constraint> Constrain(std::shared_ptr<const Grammar> grammar, RuleId sequence,
                                                         std::shared_ptr<const TokenIndex> tokens) {
  Stacks stacks = Matcher(*grammar).Start(sequence);
  return std::make_shared<const GrammarState>(std::move(grammar), std::move(tokens), std::move(stacks));
}

}  // namespace caravan::text::grammar
