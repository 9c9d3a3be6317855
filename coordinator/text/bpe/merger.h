// Byte-pair encoding of one piece of text.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/bpe/vocabulary.h"

namespace caravan::text {

// A Merger repeatedly merges the adjacent pair of lowest rank, leftmost first, until no pair merges. It keeps the pairs
// in a heap, so a piece of n bytes takes O(n log n). It is thread-safe.
class Merger {
 public:
  // Memory that one thread reuses from piece to piece.
  class Scratch {
    friend Merger;

    // The symbols form a linked list, and each is stored at the offset of its first byte.
    struct Symbol {
      TokenId token;
      int32_t previous;
      int32_t end;  // 0 once it has been merged into the one before it
    };

    struct Pair {
      float rank;
      int32_t begin;
      int32_t end;
      TokenId merged;

      // The heap's top is the pair to merge next.
      bool operator<(const Pair& other) const { return rank != other.rank ? rank > other.rank : begin > other.begin; }
    };

    std::vector<Symbol> symbols_;
    std::vector<Pair> pairs_;
    std::string known_bytes_;
  };

  // `vocabulary` must outlive the Merger and must not move, since the Merger points into its tokens.
  explicit Merger(const Vocabulary& vocabulary);

  void Encode(std::string_view piece, Scratch& scratch, std::vector<TokenId>& tokens) const;

 private:
  static constexpr TokenId kNoToken = -1;

  struct Merge {
    float rank = 0;
    TokenId token = kNoToken;
  };

  Merge Find(std::string_view bytes) const;
  TokenId ByteToken(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }
  void PushPair(std::string_view piece, int32_t begin, Scratch& scratch) const;
  void MergePairs(std::string_view piece, Scratch& scratch) const;

  bool by_rank_;
  bool ignore_merges_;
  bool from_characters_;
  std::array<TokenId, 256> byte_tokens_{};
  absl::flat_hash_map<std::string_view, Merge> by_bytes_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> by_pair_;
};

}  // namespace caravan::text
