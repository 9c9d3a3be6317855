// Reads a vocabulary from Hugging Face's tokenizer.json.
#include "coordinator/text/bpe/vocabulary.h"
#include "coordinator/text/json.h"

namespace caravan::text {
namespace {

// Keeping the keys in order would make reading the vocabulary quadratic.
using Node = nlohmann::json;

constexpr size_t kMaxTokens = size_t{1} << 22;
constexpr std::string_view kSentencePieceSpace = "\u2581";

Status Unsupported(std::string_view place, std::string_view what) {
  return Invalid("{}: '{:.64}' is not supported; the tokenizer must be byte-level BPE, or BPE with byte fallback",
                 place, what);
}

// Returns the steps of a stage such as the normalizer, which may be a Sequence of steps, a single step or null.
std::vector<const Node*> Steps(const Node& part, const char* list) {
  std::vector<const Node*> steps;
  for (const Node& step : ElementsOf(Member(part, list))) steps.push_back(&step);
  if (!part.is_null() && !part.contains(list)) steps.push_back(&part);
  return steps;
}

const std::string& Text(const Node& object, const char* key) { return StringOf(Member(object, key)); }

// Reads a setting that defaults to true.
bool IsOn(const Node& object, const char* key) { return !object.contains(key) || IsTrue(Member(object, key)); }

Status ReadNormalizer(const Node& step, Vocabulary& vocabulary) {
  const std::string& type = Text(step, "type");
  if (type == "NFC") {
    vocabulary.nfc = true;
  } else if (type == "Prepend" && Text(step, "prepend") == kSentencePieceSpace) {
    vocabulary.prefix_space = Vocabulary::PrefixSpace::kEverySegment;
  } else if (type == "Replace" && Text(Member(step, "pattern"), "String") == " " &&
             Text(step, "content") == kSentencePieceSpace) {
    vocabulary.sentence_piece = true;
  } else {
    return Unsupported("normalizer", type);
  }
  return OkStatus();
}

Status ReadPreTokenizer(const Node& step, Vocabulary& vocabulary) {
  const std::string& type = Text(step, "type");
  if (type == "Split") {
    if (Text(step, "behavior") != "Isolated") return Unsupported("pre_tokenizer: Split", Text(step, "behavior"));
    const Node& pattern = Member(step, "pattern");
    vocabulary.patterns.push_back(pattern.contains("Regex") ? Text(pattern, "Regex")
                                                            : "\\Q" + Text(pattern, "String") + "\\E");
  } else if (type == "Digits") {
    vocabulary.patterns.emplace_back(IsTrue(Member(step, "individual_digits")) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (type == "ByteLevel") {
    if (IsTrue(Member(step, "add_prefix_space"))) return Unsupported("pre_tokenizer: ByteLevel", "add_prefix_space");
    if (IsOn(step, "use_regex")) vocabulary.patterns.emplace_back(kGpt2Pattern);
  } else if (type == "Metaspace" && Text(step, "replacement") == kSentencePieceSpace) {
    vocabulary.sentence_piece = true;
    if (IsOn(step, "split")) vocabulary.patterns.emplace_back(" [^ ]*");
    const std::string& scheme = Text(step, "prepend_scheme");
    if (scheme != "never" && IsOn(step, "add_prefix_space")) {
      vocabulary.prefix_space = scheme == "first" ? Vocabulary::PrefixSpace::kFirstSegmentIfMissing
                                                  : Vocabulary::PrefixSpace::kEverySegmentIfMissing;
    }
  } else {
    return Unsupported("pre_tokenizer", type);
  }
  return OkStatus();
}

// The only post-processing that Caravan supports is adding a BOS.
Status ReadPostProcessor(const Node& step, Vocabulary& vocabulary) {
  const std::string& type = Text(step, "type");
  if (type == "ByteLevel") return OkStatus();
  const auto& parts = ElementsOf(Member(step, "single"));
  if (type != "TemplateProcessing" || parts.empty() || parts.size() > 2 || !parts.back().contains("Sequence")) {
    return Invalid("post_processor: '{:.64}' is supported only where it adds nothing but a first token", type);
  }
  const std::string& name = Text(Member(parts[0], "SpecialToken"), "id");
  for (const Node& id : ElementsOf(Member(Member(Member(step, "special_tokens"), name.c_str()), "ids"))) {
    if (id.is_number_integer()) vocabulary.bos = id.get<TokenId>();
  }
  return OkStatus();
}

Status SetToken(const Node& id, Vocabulary::Token token, Vocabulary& vocabulary) {
  if (!id.is_number_unsigned() || id.get<size_t>() >= kMaxTokens) {
    return Invalid("a token's id is not a number below {}", kMaxTokens);
  }
  const auto index = id.get<size_t>();
  if (index >= vocabulary.tokens.size()) vocabulary.tokens.resize(index + 1);
  vocabulary.tokens[index] = std::move(token);
  return OkStatus();
}

Status ReadModel(const Node& model, Vocabulary& vocabulary) {
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!Text(model, option).empty()) return Unsupported("model", option);
  }
  vocabulary.ignore_merges = IsTrue(Member(model, "ignore_merges"));
  const auto read = [&](const std::string& spelling) { return ReadSpelling(spelling, vocabulary.sentence_piece); };
  for (const auto& [spelling, id] : MembersOf(Member(model, "vocab"))) {
    RETURN_IF_ERROR(SetToken(id, read(spelling), vocabulary));
  }
  for (const Node& merge : ElementsOf(Member(model, "merges"))) {
    if (merge.is_array() && merge.size() == 2) {
      vocabulary.merges.emplace_back(read(StringOf(merge[0])).bytes, read(StringOf(merge[1])).bytes);
    } else {
      RETURN_IF_ERROR(AddMerge(StringOf(merge), vocabulary));
    }
  }
  return OkStatus();
}

Status ReadAddedToken(const Node& token, Vocabulary& vocabulary) {
  const std::string& content = Text(token, "content");
  for (const char* option : {"single_word", "lstrip", "rstrip"}) {
    if (IsTrue(Member(token, option))) return Invalid("added token '{:.64}': '{}' is not supported", content, option);
  }
  const bool special = IsTrue(Member(token, "special"));
  return SetToken(Member(token, "id"), {content, special ? Vocabulary::Kind::kSpecial : Vocabulary::Kind::kAdded},
                  vocabulary);
}

}  // namespace

StatusOr<Vocabulary> ReadTokenizerJson(std::string_view text) {
  const Node root = Node::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!root.is_object()) return Invalid("not a valid JSON object; download the file again");
  const Node& model = Member(root, "model");
  if (model.contains("type") && Text(model, "type") != "BPE") return Unsupported("model", Text(model, "type"));

  Vocabulary vocabulary;
  bool byte_level = false;
  for (const Node* step : Steps(Member(root, "normalizer"), "normalizers")) {
    RETURN_IF_ERROR(ReadNormalizer(*step, vocabulary));
  }
  for (const Node* step : Steps(Member(root, "pre_tokenizer"), "pretokenizers")) {
    RETURN_IF_ERROR(ReadPreTokenizer(*step, vocabulary));
    byte_level |= Text(*step, "type") == "ByteLevel";
  }
  if (vocabulary.sentence_piece ? !IsTrue(Member(model, "byte_fallback")) : !byte_level) {
    return Unsupported("model", "BPE over characters");
  }
  for (const Node* step : Steps(Member(root, "post_processor"), "processors")) {
    RETURN_IF_ERROR(ReadPostProcessor(*step, vocabulary));
  }
  RETURN_IF_ERROR(ReadModel(model, vocabulary));
  for (const Node& token : ElementsOf(Member(root, "added_tokens"))) RETURN_IF_ERROR(ReadAddedToken(token, vocabulary));
  return vocabulary;
}

}  // namespace caravan::text
