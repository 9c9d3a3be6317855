#include "coordinator/text/grammar/token_index.h"

#include <algorithm>

#include "coordinator/text/tokenizer.h"

namespace caravan::text::grammar {

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int size, const std::vector<TokenId>& stop_tokens) {
  TokenMask everything = {std::vector<uint32_t>(TokenMask::WordsFor(size))};
  kinds_.reserve(size);
  bytes_.reserve(size);
  for (TokenId token = 0; token < size; ++token) {
    const std::string& bytes = bytes_.emplace_back(tokenizer.Bytes(token));
    const bool stops = std::count(stop_tokens.begin(), stop_tokens.end(), token) > 0;
    const bool control = bytes.empty() || tokenizer.IsControl(token);
    kinds_.push_back(stops ? Kind::kStop : control ? Kind::kControl : Kind::kBytes);
    if (stops) stop_tokens_.push_back(token);
    if (!stops && !control) sorted_.push_back(token);
    everything.Add(token);
  }
  everything_ = std::make_shared<const TokenMask>(std::move(everything));
  std::sort(sorted_.begin(), sorted_.end(), [&](TokenId a, TokenId b) { return bytes_[a] < bytes_[b]; });

  nodes_.push_back({});
  std::vector<int> path = {kRoot};
  const auto leave_until = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = static_cast<int>(nodes_.size());
  };
  for (int i = 0; i < std::ssize(sorted_); ++i) {
    const std::string& bytes = bytes_[sorted_[i]];
    size_t shared = 0;
    while (shared + 1 < path.size() && nodes_[path[shared + 1]].byte == bytes[shared]) ++shared;
    leave_until(shared + 1);
    for (; shared < bytes.size(); ++shared) {
      path.push_back(static_cast<int>(nodes_.size()));
      nodes_.push_back({bytes[shared], static_cast<int>(shared) + 1, 0, i});
    }
    longest_ = std::max(longest_, static_cast<int>(bytes.size()));
  }
  leave_until(0);
  nodes_.push_back({.first_token = static_cast<int>(sorted_.size())});
}

std::span<const TokenId> TokenIndex::TokensAt(int index) const {
  return {sorted_.data() + nodes_[index].first_token, sorted_.data() + nodes_[index + 1].first_token};
}

std::string_view TokenIndex::PathTo(int index) const {
  return std::string_view(bytes_[sorted_[nodes_[index].first_token]]).substr(0, nodes_[index].depth);
}

std::shared_ptr<const LexemeTokens> TokenIndex::TokensOf(const Lexeme& lexeme, const Cursor& cursor) const {
  const Language& language = lexeme.language;
  const std::array<uint64_t, 3> position = {language.automaton->hash(), static_cast<uint64_t>(cursor.state),
                                            static_cast<uint64_t>(lexeme.closer.value_or(0)) << 8 |
                                                static_cast<uint64_t>(lexeme.spelling) << 1 |
                                                (language.max == kUnbounded ? 0 : 1)};
  std::string key(reinterpret_cast<const char*>(position.data()), sizeof(position));
  key += cursor.pending();
  if (auto known = lexeme_tokens_.Find(key)) return known;

  const auto allowed = std::make_shared<const LexemeTokens>(Walk(lexeme, cursor));
  size_t bytes = allowed->all.words.size() * sizeof(uint32_t) + allowed->exits.capacity() * sizeof(LexemeTokens::Exit);
  for (const std::vector<TokenId>& tokens : allowed->by_growth)
    bytes += sizeof(tokens) + tokens.capacity() * sizeof(TokenId);
  lexeme_tokens_.Add(std::move(key), allowed, bytes);
  return allowed;
}

LexemeTokens TokenIndex::Walk(const Lexeme& lexeme, Cursor start) const {
  LexemeTokens allowed;
  size_t count = 0;
  start.length = 0;
  const int least = lexeme.language.automaton->Distance(start.state);
  std::vector<Cursor> cursors(longest_ + 1);  // by depth
  cursors[0] = start;
  for (int index = kRoot + 1; index < nodes_[kRoot].end;) {
    const Node& node = nodes_[index];
    const Cursor& before = cursors[node.depth - 1];
    if (node.depth > 1 && lexeme.closer.value_or(node.byte) == node.byte && lexeme.CanEndAtAnyLength(before)) {
      allowed.exits.push_back({index, before.length});
    }
    Cursor& cursor = cursors[node.depth] = before;
    if (!lexeme.AdvanceAtAnyLength(cursor, node.byte)) {
      index = node.end;
      continue;
    }
    const auto growth = static_cast<size_t>(cursor.shortest - least);
    for (const TokenId token : TokensAt(index++)) {
      if (growth >= allowed.by_growth.size()) allowed.by_growth.resize(growth + 1);
      allowed.by_growth[growth].push_back(token);
      ++count;
    }
  }
  if (count > everything_->words.size() / 4) {
    allowed.all.words.resize(everything_->words.size());
    for (std::vector<TokenId>& tokens : allowed.by_growth) {
      for (const TokenId token : tokens) allowed.all.Add(token);
      tokens.shrink_to_fit();
    }
    if (lexeme.language.max == kUnbounded) allowed.by_growth = {};
  }
  return allowed;
}

}  // namespace caravan::text::grammar
