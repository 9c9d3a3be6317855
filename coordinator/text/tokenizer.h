// Text to token ids and back.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/types.h"
#include "base/status.h"
#include "coordinator/text/marked_text.h"

namespace caravan::text {

struct EncodeOptions {
  bool control_tokens = true;  // whether a control token that the text spells is that token, or plain text
  bool add_bos = false;        // begin with the model's BOS, if it uses one
};

// Thread-safe. Encoding takes time near linear in the text, and fails on invalid UTF-8.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  StatusOr<std::vector<TokenId>> Encode(std::string_view text, EncodeOptions options = {}) const;

  // Finds control tokens only where the text is trusted. What lies between two of them is split as one string.
  virtual StatusOr<std::vector<TokenId>> EncodeMarked(const MarkedText& text) const = 0;

  // Valid UTF-8, with control tokens spelled out and U+FFFD for broken characters. Fails on an id outside the
  // vocabulary.
  StatusOr<std::string> Decode(std::span<const TokenId> tokens) const;

  // What a token adds to a text, which may be part of a character. Empty for an id outside the vocabulary, since
  // embeddings are often padded.
  virtual std::string Bytes(TokenId token) const = 0;

  // Whether a token is left out of generated text, as the end of a turn is and <think> is not.
  virtual bool IsSpecial(TokenId token) const = 0;

  // Returns the added token with this spelling.
  virtual std::optional<TokenId> FindControl(std::string_view spelling) const = 0;

  // Whether a token is markup, which only a chat format may write: a special token, or an added one such as <think>.
  bool IsControl(TokenId token) const;

  // Returns the longest control token that `text` begins with.
  std::optional<TokenId> MatchControl(std::string_view text) const;

  // The token that plain text begins with, for a model that uses one.
  virtual std::optional<TokenId> bos() const = 0;

  virtual int size() const = 0;

 protected:
  // Whether encoding puts a space before the text, which decoding then takes away.
  virtual bool AddsSpace() const { return false; }
};

// Whether an added token with this spelling is a control token. Some vocabularies also add plain words or runs of
// spaces, which any text may produce.
bool LooksLikeMarkup(std::string_view spelling);

}  // namespace caravan::text
