#include "coordinator/text/grammar/grammar_constraint.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "coordinator/text/grammar/matcher.h"
#include "coordinator/text/grammar/token_index.h"

namespace caravan::grammar {
namespace {

void Remove(TokenId token, TokenMask& mask) {
  mask.words[token / TokenMask::kWordBits] &= ~(1U << token % TokenMask::kWordBits);
}

void Merge(const TokenMask& more, TokenMask& mask) {
  for (size_t i = 0; i < more.words.size(); ++i) mask.words[i] |= more.words[i];
}

// Most tokens stay inside the lexeme that they begin in, and those are cached. Only the few that leave it are followed
// through the grammar.
class MaskWriter {
 public:
  MaskWriter(const Grammar& grammar, const TokenIndex& index) : matcher_(grammar), index_(index), mask_(Empty()) {}

  TokenMask Write(const Frontier& frontier) && {
    for (const Thread& terminal : frontier.terminals) {
      const Rule& rule = *terminal->rule;
      if (rule.kind == Rule::Kind::kText) AddText(terminal);
      if (rule.kind == Rule::Kind::kFree) AddAllBut(rule.tokens);
      for (const TokenId token : rule.tokens) {
        if (rule.kind == Rule::Kind::kControl) mask_.Add(token);
      }
    }
    // Only a vocabulary that cannot spell some byte can be left with nothing to say.
    if (frontier.can_end ||
        std::all_of(mask_.words.begin(), mask_.words.end(), [](uint32_t word) { return word == 0; })) {
      for (const TokenId token : index_.stop_tokens()) mask_.Add(token);
    }
    return std::move(mask_);
  }

 private:
  // An index into `readings_`.
  using Place = int;
  static constexpr Place kNowhere = 0;

  TokenMask Empty() const { return {std::vector<uint32_t>(TokenMask::WordsFor(index_.size()))}; }

  void AddAllBut(const std::vector<TokenId>& excepted) {
    TokenMask mask = *index_.everything();
    for (const TokenId token : excepted) Remove(token, mask);
    for (const TokenId token : index_.stop_tokens()) Remove(token, mask);
    Merge(mask, mask_);
  }

  void AddText(const Thread& text) {
    const std::shared_ptr<const Reach> reach = index_.ReachOf(text->rule->lexeme, text->cursor);
    if (text->name && !Matcher::HasWaysToSpare(text->rule->lexeme, text->cursor)) {
      TokenMask inside = Empty();
      AddInside(*reach, *text, inside);
      for (const std::string_view rival : Matcher::Rivals(*text)) RemoveDeadEnds(text, rival, inside);
      Merge(inside, mask_);
    } else {
      AddInside(*reach, *text, mask_);
    }
    if (!reach->exits.empty()) AddExits(*reach, *text);
  }

  // What follows a text does not depend on its bytes, unless it is a name that may be taken already, may be among the
  // last that are left, or may come again within the token.
  void AddExits(const Reach& reach, const Frame& text) {
    readings_.assign(1, {});
    steps_.clear();
    const Lexeme& lexeme = text.rule->lexeme;
    const auto leave = [&](std::string_view bytes) {
      const std::optional<Thread> left = Matcher::Leave(text, bytes);
      return left ? Keep({*left}) : kNowhere;
    };
    const bool scarce = !lexeme.closer || !Matcher::HasWaysToSpare(lexeme, text.cursor);
    absl::flat_hash_set<std::string_view> rivals;
    if (text.name && !scarce) {
      const std::vector<std::string_view> rests = Matcher::Rivals(text);
      rivals = {rests.begin(), rests.end()};
    }
    const Place after_any = leave("\xFF");  // no name has this byte
    for (const auto& [node, length] : reach.exits) {
      const int whole_length = text.cursor.length + length;
      if (whole_length < lexeme.language.min || whole_length > lexeme.language.max) continue;
      const char byte = index_.node(node).byte;
      Place after = after_any;
      if (text.name) {
        const std::string_view inside = index_.PathTo(node).substr(0, index_.node(node).depth - 1);
        if (scarce || rivals.contains(inside) || IsBelow(node, byte)) after = leave(inside);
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

  static void AddInside(const Reach& reach, const Frame& text, TokenMask& mask) {
    const Language& language = text.rule->lexeme.language;
    const int slack = language.max - text.cursor.length - language.automaton->Distance(text.cursor.state);
    if (slack + 1 >= std::ssize(reach.by_growth) && !reach.all.words.empty()) return Merge(reach.all, mask);
    for (int growth = 0; growth <= slack && growth < std::ssize(reach.by_growth); ++growth) {
      for (const TokenId token : reach.by_growth[growth]) mask.Add(token);
    }
  }

  // Of the tokens that `rival` begins with, removes those after which the name could only be one that is taken.
  void RemoveDeadEnds(const Thread& text, std::string_view rival, TokenMask& mask) const {
    Threads threads = {text};
    int parent = TokenIndex::kRoot;
    for (const char byte : rival) {
      int node = parent + 1;
      while (node < index_.node(parent).end && index_.node(node).byte != byte) node = index_.node(node).end;
      if (node == index_.node(parent).end) return;
      threads = matcher_.Step(threads, static_cast<unsigned char>(byte));
      std::erase_if(threads, [&](const Thread& thread) { return thread->parent != text->parent; });
      for (const TokenId token : index_.TokensAt(node)) {
        if (threads.empty()) Remove(token, mask);
      }
      parent = node;
    }
  }

  // `before` has read the bytes that come before the node's own.
  void AddFrom(int node, Place before) {
    const Place place = Step(before, index_.node(node).byte);
    if (place == kNowhere) return;
    for (const TokenId token : index_.TokensAt(node)) mask_.Add(token);
    for (int child = node + 1; child < index_.node(node).end; child = index_.node(child).end) AddFrom(child, place);
  }

  // Many tokens end alike, so each step is taken once.
  Place Step(Place place, char byte) {
    const auto [step, added] = steps_.try_emplace({place, byte});
    if (added) step->second = Keep(matcher_.Step(readings_[place], static_cast<unsigned char>(byte)));
    return step->second;
  }

  Place Keep(Threads threads) {
    if (threads.empty()) return kNowhere;
    readings_.push_back(std::move(threads));
    return static_cast<Place>(readings_.size()) - 1;
  }

  Matcher matcher_;
  const TokenIndex& index_;
  TokenMask mask_;
  std::vector<Threads> readings_;  // after the text whose exits are being followed
  absl::flat_hash_map<std::pair<Place, char>, Place> steps_;
};

class Unconstrained final : public Constraint, public std::enable_shared_from_this<Unconstrained> {
 public:
  explicit Unconstrained(std::shared_ptr<const TokenMask> everything) : everything_(std::move(everything)) {}

  std::shared_ptr<const Constraint> After(TokenId /*token*/) const override { return shared_from_this(); }
  bool IsFree() const override { return true; }
  std::shared_ptr<const TokenMask> Allowed() const override { return everything_; }

 private:
  std::shared_ptr<const TokenMask> everything_;
};

class Point final : public Constraint, public std::enable_shared_from_this<Point> {
 public:
  Point(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index, Threads threads)
      : grammar_(std::move(grammar)), index_(std::move(index)), threads_(std::move(threads)) {}

  std::shared_ptr<const Constraint> After(TokenId token) const override {
    if (token < 0 || token >= index_->size()) return nullptr;
    const Matcher matcher(*grammar_);
    const TokenIndex::Kind kind = index_->KindOf(token);
    if (kind == TokenIndex::Kind::kStop) {
      const bool allowed = matcher.CanEnd(threads_) || (has_mask_ && mask_->Has(token));
      return allowed ? std::make_shared<const Unconstrained>(index_->everything()) : nullptr;
    }
    Threads next = kind == TokenIndex::Kind::kControl ? matcher.Step(threads_, kFirstControl + token)
                                                      : matcher.Step(threads_, index_->Bytes(token));
    if (next.empty()) return nullptr;
    if (next == threads_) return shared_from_this();  // as in free text, which thus has one mask
    return std::make_shared<const Point>(grammar_, index_, std::move(next));
  }

  // Free text where the output may end, and where each token that it excepts begins something else.
  bool IsFree() const override {
    const auto is_free = [](const Thread& thread) {
      return thread != nullptr && thread->rule->kind == Rule::Kind::kFree;
    };
    const auto text = std::find_if(threads_.begin(), threads_.end(), is_free);
    if (text == threads_.end()) return false;
    std::call_once(free_known_, [&] {
      const std::vector<TokenId>& excepted = (*text)->rule->tokens;
      const Matcher matcher(*grammar_);
      free_ = matcher.CanEnd(threads_) && std::all_of(excepted.begin(), excepted.end(), [&](TokenId token) {
                return !matcher.Step(threads_, kFirstControl + token).empty();
              });
    });
    return free_;
  }

  std::shared_ptr<const TokenMask> Allowed() const override {
    std::call_once(mask_known_, [&] {
      mask_ =
          std::make_shared<const TokenMask>(MaskWriter(*grammar_, *index_).Write(Matcher(*grammar_).Expand(threads_)));
      has_mask_ = true;
    });
    return mask_;
  }

 private:
  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  Threads threads_;
  mutable std::once_flag free_known_;
  mutable bool free_ = false;
  mutable std::once_flag mask_known_;
  mutable std::shared_ptr<const TokenMask> mask_;
  mutable std::atomic<bool> has_mask_ = false;
};

}  // namespace

std::shared_ptr<const Constraint> Constrain(std::shared_ptr<const Grammar> grammar, RuleId sequence,
                                            std::shared_ptr<const TokenIndex> tokens) {
  Threads threads = Matcher(*grammar).Start(sequence);
  return std::make_shared<const Point>(std::move(grammar), std::move(tokens), std::move(threads));
}

}  // namespace caravan::grammar
