#include "coordinator/text/bpe/merger.h"

#include <algorithm>

#include "coordinator/text/utf8.h"

namespace caravan::text {

Merger::Merger(const Vocabulary& vocabulary)
    : by_rank_(vocabulary.by_rank),
      ignore_merges_(vocabulary.ignore_merges),
      from_characters_(vocabulary.sentence_piece) {
  byte_tokens_.fill(kNoToken);
  by_bytes_.reserve(vocabulary.tokens.size());
  const auto byte_kind = from_characters_ ? Vocabulary::Kind::kByte : Vocabulary::Kind::kOrdinary;
  for (TokenId id = 0; std::cmp_less(id, vocabulary.tokens.size()); ++id) {
    const Vocabulary::Token& token = vocabulary.tokens[id];
    if (token.kind == Vocabulary::Kind::kOrdinary) by_bytes_.try_emplace(token.bytes, Merge{token.rank, id});
    if (token.kind == byte_kind && token.bytes.size() == 1)
      byte_tokens_[static_cast<unsigned char>(token.bytes[0])] = id;
  }
  by_pair_.reserve(vocabulary.merges.size());
  for (size_t rank = 0; rank < vocabulary.merges.size(); ++rank) {
    const auto& [left, right] = vocabulary.merges[rank];
    const std::pair pair(Find(left).token, Find(right).token);
    if (pair.first != kNoToken && pair.second != kNoToken) {
      by_pair_[pair] = {static_cast<float>(rank), Find(left + right).token};
    }
  }
}

Merger::Merge Merger::Find(std::string_view bytes) const {
  const auto found = by_bytes_.find(bytes);
  return found == by_bytes_.end() ? Merge() : found->second;
}

void Merger::Encode(std::string_view piece, Scratch& scratch, std::vector<TokenId>& tokens) const {
  if (const TokenId whole = ignore_merges_ ? Find(piece).token : kNoToken; whole != kNoToken) {
    return tokens.push_back(whole);
  }
  // Some vocabularies lack a few bytes, which Hugging Face drops before it merges.
  const auto unknown = [&](char byte) { return ByteToken(byte) == kNoToken; };
  if (!from_characters_ && std::any_of(piece.begin(), piece.end(), unknown)) {
    std::erase_if(scratch.known_bytes_.assign(piece), unknown);
    piece = scratch.known_bytes_;
  }

  const auto size = static_cast<int32_t>(piece.size());
  std::vector<Scratch::Symbol>& symbols = scratch.symbols_;
  symbols.resize(size);
  for (int32_t at = 0, previous = -1; at < size; at = symbols[at].end) {
    const auto length = static_cast<int32_t>(from_characters_ ? Utf8Length(piece[at]) : 1);
    symbols[at] = {from_characters_ ? Find(piece.substr(at, length)).token : ByteToken(piece[at]), previous,
                   at + length};
    PushPair(piece, std::exchange(previous, at), scratch);
  }
  MergePairs(piece, scratch);

  for (int32_t at = 0; at < size; at = symbols[at].end) {
    if (symbols[at].token != kNoToken) {
      tokens.push_back(symbols[at].token);
      continue;
    }
    for (const char byte : piece.substr(at, symbols[at].end - at)) {
      if (!unknown(byte)) tokens.push_back(ByteToken(byte));
    }
  }
}

// Pushes the symbol at `begin` and its successor onto the heap, if both exist and they can merge.
void Merger::PushPair(std::string_view piece, int32_t begin, Scratch& scratch) const {
  if (begin < 0 || std::cmp_equal(scratch.symbols_[begin].end, piece.size())) return;
  const Scratch::Symbol& left = scratch.symbols_[begin];
  const Scratch::Symbol& right = scratch.symbols_[left.end];
  Merge merge;
  if (by_rank_) {
    merge = Find(piece.substr(begin, right.end - begin));
  } else if (const auto found = by_pair_.find(std::pair(left.token, right.token)); found != by_pair_.end()) {
    merge = found->second;
  }
  if (merge.token == kNoToken) return;
  scratch.pairs_.push_back({merge.rank, begin, right.end, merge.token});
  std::push_heap(scratch.pairs_.begin(), scratch.pairs_.end());
}

void Merger::MergePairs(std::string_view piece, Scratch& scratch) const {
  std::vector<Scratch::Symbol>& symbols = scratch.symbols_;
  while (!scratch.pairs_.empty()) {
    std::pop_heap(scratch.pairs_.begin(), scratch.pairs_.end());
    const Scratch::Pair pair = scratch.pairs_.back();
    scratch.pairs_.pop_back();
    Scratch::Symbol& left = symbols[pair.begin];
    const bool stale = left.end == 0 || left.end >= pair.end || symbols[left.end].end != pair.end;
    if (stale) continue;

    symbols[left.end].end = 0;
    left.token = pair.merged;
    left.end = pair.end;
    if (std::cmp_less(pair.end, piece.size())) symbols[pair.end].previous = pair.begin;
    PushPair(piece, left.previous, scratch);
    PushPair(piece, pair.begin, scratch);
  }
}

}  // namespace caravan::text
