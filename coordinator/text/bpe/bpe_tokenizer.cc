#include "coordinator/text/bpe/bpe_tokenizer.h"

#include <algorithm>
#include <bitset>

#include "coordinator/text/bpe/merger.h"
#include "coordinator/text/bpe/splitter.h"
#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

// This limit is hundreds of times the longest context, and small enough for 32-bit offsets after normalization.
constexpr size_t kMaxTextBytes = size_t{1} << 28;

// A trie of the added tokens' spellings.
class AddedTokens {
 public:
  explicit AddedTokens(const Vocabulary& vocabulary) {
    for (TokenId id = 0; std::cmp_less(id, vocabulary.tokens.size()); ++id) {
      const Vocabulary::Token& token = vocabulary.tokens[id];
      const bool added = token.kind == Vocabulary::Kind::kAdded || token.kind == Vocabulary::Kind::kSpecial;
      if (!added || !CheckUtf8(token.bytes).ok() || token.bytes.empty()) continue;
      first_bytes_.set(static_cast<unsigned char>(token.bytes[0]));
      int node = 0;
      for (const char byte : token.bytes) {
        node = edges_.try_emplace(std::pair(node, byte), static_cast<int>(edges_.size()) + 1).first->second;
      }
      ends_.resize(edges_.size() + 1);
      ends_[node] = id;
    }
  }

  // Returns the longest added token that `text` begins with. `text` must not be empty.
  std::optional<TokenId> Match(std::string_view text) const {
    std::optional<TokenId> longest;
    if (!first_bytes_[static_cast<unsigned char>(text[0])]) return longest;
    int node = 0;
    for (const char byte : text) {
      const auto edge = edges_.find(std::pair(node, byte));
      if (edge == edges_.end()) break;
      node = edge->second;
      if (ends_[node]) longest = ends_[node];
    }
    return longest;
  }

 private:
  std::bitset<256> first_bytes_;
  absl::flat_hash_map<std::pair<int, char>, int> edges_;
  std::vector<std::optional<TokenId>> ends_;  // by node
};

// Only trusted text may produce a control token.
bool NeedsTrust(const Vocabulary::Token& token) {
  return token.kind == Vocabulary::Kind::kSpecial || LooksLikeMarkup(token.bytes);
}

class BpeTokenizer final : public Tokenizer {
 public:
  BpeTokenizer(Vocabulary vocabulary, Splitter splitter)
      : vocabulary_(std::move(vocabulary)), splitter_(std::move(splitter)), merger_(vocabulary_), added_(vocabulary_) {
    vocabulary_.merges = decltype(vocabulary_.merges)();  // the merger has them
  }

  StatusOr<std::vector<TokenId>> EncodeMarked(const MarkedText& marked) const override {
    const std::string_view text = marked.str();
    if (text.size() > kMaxTextBytes)
      return Invalid("the text has {} bytes; the limit is {}", text.size(), kMaxTextBytes);
    RETURN_IF_ERROR(CheckUtf8(text));
    const std::vector<size_t> cuts = vocabulary_.cut_long_runs ? LongRunCuts(text) : std::vector<size_t>();
    auto cut = cuts.begin();

    Encoding encoding;
    size_t begin = 0;  // where the text that is not yet encoded begins
    const auto encode_to = [&](size_t end) {
      const size_t start = std::exchange(begin, end);
      return EncodeSegment(text.substr(start, end - start), /*first=*/start == 0, encoding);
    };
    for (size_t at = 0; at < text.size();) {
      if (cut != cuts.end() && *cut <= at && *cut++ == at) RETURN_IF_ERROR(encode_to(at));
      const std::optional<TokenId> added = added_.Match(text.substr(at));
      const Vocabulary::Token* token = added ? &vocabulary_.tokens[*added] : nullptr;
      if (!added || (NeedsTrust(*token) && !marked.Trusts(at, at + token->bytes.size()))) {
        ++at;
        continue;
      }
      RETURN_IF_ERROR(encode_to(at));
      encoding.tokens.push_back(*added);
      begin = at += token->bytes.size();
    }
    RETURN_IF_ERROR(encode_to(text.size()));
    return std::move(encoding.tokens);
  }

  std::string Bytes(TokenId token) const override { return Has(token) ? vocabulary_.tokens[token].bytes : ""; }

  bool IsSpecial(TokenId token) const override {
    return Has(token) && vocabulary_.tokens[token].kind == Vocabulary::Kind::kSpecial;
  }

  std::optional<TokenId> FindControl(std::string_view spelling) const override {
    const std::optional<TokenId> token = spelling.empty() ? std::nullopt : added_.Match(spelling);
    return token && vocabulary_.tokens[*token].bytes == spelling ? token : std::nullopt;
  }

  std::optional<TokenId> bos() const override { return vocabulary_.bos; }
  int size() const override { return static_cast<int>(vocabulary_.tokens.size()); }

 private:
  using PrefixSpace = Vocabulary::PrefixSpace;

  // The state of one call to EncodeMarked.
  struct Encoding {
    std::vector<TokenId> tokens;
    std::vector<std::string_view> pieces;
    Merger::Scratch scratch;
    absl::flat_hash_map<std::string, std::pair<size_t, size_t>> cache;  // for each piece, a range of `tokens`
  };

  bool Has(TokenId token) const { return token >= 0 && token < size(); }
  bool AddsSpace() const override { return vocabulary_.prefix_space != PrefixSpace::kNever; }

  Status EncodeSegment(std::string_view segment, bool first, Encoding& encoding) const {
    if (segment.empty()) return OkStatus();
    std::string normal;
    if (vocabulary_.nfc) segment = normal = ToNfc(segment);
    if (vocabulary_.sentence_piece) {
      normal = WithPlainSpaces(segment);
      const PrefixSpace space = vocabulary_.prefix_space;
      const bool if_missing =
          space == PrefixSpace::kEverySegmentIfMissing || (space == PrefixSpace::kFirstSegmentIfMissing && first);
      if (space == PrefixSpace::kEverySegment || (if_missing && normal[0] != ' ')) normal.insert(0, 1, ' ');
      segment = normal;
    }
    encoding.pieces.clear();
    RETURN_IF_ERROR(splitter_.Split(segment, encoding.pieces));
    for (const std::string_view piece : encoding.pieces) EncodePiece(piece, encoding);
    return OkStatus();
  }

  // A long text mostly repeats a few thousand pieces, so their tokens are cached once the text proves to be long.
  void EncodePiece(std::string_view piece, Encoding& encoding) const {
    constexpr size_t kTokensBeforeCaching = 1024;
    constexpr size_t kMaxCachedPieces = 1 << 16;
    std::vector<TokenId>& tokens = encoding.tokens;
    const size_t begin = tokens.size();
    if (begin < kTokensBeforeCaching) return merger_.Encode(piece, encoding.scratch, tokens);
    if (const auto known = encoding.cache.find(absl::string_view(piece.data(), piece.size()));
        known != encoding.cache.end()) {
      for (size_t i = known->second.first; i < known->second.second; ++i) tokens.push_back(tokens[i]);
      return;
    }
    merger_.Encode(piece, encoding.scratch, tokens);
    if (encoding.cache.size() < kMaxCachedPieces)
      encoding.cache.emplace(std::string(piece), std::pair(begin, tokens.size()));
  }

  Vocabulary vocabulary_;
  Splitter splitter_;
  Merger merger_;
  AddedTokens added_;
};

}  // namespace

StatusOr<std::unique_ptr<const Tokenizer>> NewBpeTokenizer(Vocabulary vocabulary) {
  const auto ordinary = [](const Vocabulary::Token& token) { return token.kind == Vocabulary::Kind::kOrdinary; };
  if (std::none_of(vocabulary.tokens.begin(), vocabulary.tokens.end(), ordinary)) {
    return Invalid("the vocabulary is empty; download the file again");
  }
  if (vocabulary.bos && static_cast<size_t>(*vocabulary.bos) >= vocabulary.tokens.size()) {
    return Invalid("BOS is token {}, but there are only {}", *vocabulary.bos, vocabulary.tokens.size());
  }
  ASSIGN_OR_RETURN(Splitter splitter, Splitter::Compile(vocabulary.patterns));
  return std::make_unique<const BpeTokenizer>(std::move(vocabulary), std::move(splitter));
}

}  // namespace caravan::text
