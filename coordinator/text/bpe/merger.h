// Byte-pair encoding of one piece of text.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/bpe/vocabulary.h"

namespace caravan {

// Joins the adjacent pair of lowest rank, leftmost first, until none joins. A heap of the pairs makes that n log n.
// Thread-safe.
class Merger {
 public:
  // Memory that one thread reuses from piece to piece.
  class Scratch {
    friend Merger;

    // Indexed by the offset of its first byte.
    struct Symbol {
      TokenId token;
      int32_t previous;
      int32_t end;  // 0 once it has been joined to the one before it
    };

    struct Pair {
      float rank;
      int32_t begin;
      int32_t end;
      TokenId joined;

      // The heap's top is the pair to join next.
      bool operator<(const Pair& other) const { return rank != other.rank ? rank > other.rank : begin > other.begin; }
    };

    std::vector<Symbol> symbols_;
    std::vector<Pair> pairs_;
    std::string known_bytes_;
  };

  // `vocabulary` must outlive this, and stay where it is.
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
  void OfferPair(std::string_view piece, int32_t begin, Scratch& scratch) const;
  void JoinPairs(std::string_view piece, Scratch& scratch) const;

  bool by_rank_;
  bool whole_pieces_;
  bool from_characters_;
  std::array<TokenId, 256> byte_tokens_{};
  absl::flat_hash_map<std::string_view, Merge> by_bytes_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> by_pair_;
};

}  // namespace caravan
