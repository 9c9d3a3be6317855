// A vocabulary, arranged for finding the tokens that a grammar allows.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/inference/token_mask.h"
#include "coordinator/text/grammar/bounded_cache.h"
#include "coordinator/text/grammar/lexeme.h"

namespace caravan::text {
class Tokenizer;
}  // namespace caravan::text

namespace caravan::text::grammar {

inline constexpr size_t kLexemeCacheBytes = size_t{96} << 20;

// The tokens that stay inside a lexeme, or leave it, from one of its automaton's states. This does not depend on the
// rest of the grammar, nor on the lengths that the lexeme allows, so schemas share it.
struct LexemeTokens {
  // A node of the trie whose byte is the first after the lexeme's end.
  struct Exit {
    int node;
    int length;  // the characters before it
  };

  // The tokens that stay inside, grouped by how much each adds to the shortest possible length of the string. This is
  // empty for a lexeme without a maximum length if `all` has the tokens.
  std::vector<std::vector<TokenId>> by_growth;
  TokenMask all;  // the same tokens as a mask; empty if they are few
  std::vector<Exit> exits;
};

// Thread-safe.
class TokenIndex {
 public:
  // A grammar takes a control token as one symbol, and never for the bytes that it spells.
  enum class Kind : uint8_t { kBytes, kControl, kStop };

  // A node of the trie of the kBytes tokens. Its first child follows it.
  struct Node {
    char byte;
    int depth;
    int end;          // its next sibling, or whatever follows its descendants
    int first_token;  // in the sorted tokens
  };

  static constexpr int kRoot = 0;

  // `size` is the model's, which may be more than the tokenizer's.
  TokenIndex(const Tokenizer& tokenizer, int size, const std::vector<TokenId>& stop_tokens);

  int size() const { return static_cast<int>(kinds_.size()); }
  Kind KindOf(TokenId token) const { return kinds_[token]; }
  const std::string& Bytes(TokenId token) const { return bytes_[token]; }
  const std::vector<TokenId>& stop_tokens() const { return stop_tokens_; }
  const std::shared_ptr<const TokenMask>& everything() const { return everything_; }

  const Node& node(int index) const { return nodes_[index]; }
  std::span<const TokenId> TokensAt(int index) const;
  std::string_view PathTo(int index) const;

  // Results are cached. A miss may take some milliseconds.
  std::shared_ptr<const LexemeTokens> TokensOf(const Lexeme& lexeme, const Cursor& cursor) const;

 private:
  LexemeTokens Walk(const Lexeme& lexeme, Cursor start) const;

  std::vector<Kind> kinds_;
  std::vector<std::string> bytes_;
  std::vector<TokenId> stop_tokens_;
  std::shared_ptr<const TokenMask> everything_;
  std::vector<TokenId> sorted_;
  std::vector<Node> nodes_;  // ends with a sentinel whose `first_token` is the token count
  int longest_ = 0;
  mutable BoundedCache<LexemeTokens> lexeme_tokens_{kLexemeCacheBytes};
};

}  // namespace caravan::text::grammar
