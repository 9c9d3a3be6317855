#include <algorithm>
#include <random>

#include "coordinator/text/bpe/vocabulary.h"
#include "coordinator/text/gguf_text.h"
#include "coordinator/text/tokenize_request.h"
#include "coordinator/text/utf8.h"
#include "model/checkpoint.h"
#include "tests/coordinator/text/text_support.h"

namespace caravan::test {
namespace {

using namespace model;
using namespace text;

using testing::ElementsAre;
using Strings = std::vector<std::string>;

Strings Pieces(const TextModel& model, std::string_view text, EncodeOptions options = {}) {
  Strings pieces;
  for (const TokenId token : Must(model.tokenizer->Encode(text, options)))
    pieces.push_back(model.tokenizer->Bytes(token));
  return pieces;
}

void ExpectCases(const TextModel& model, std::string_view file, const char* with_controls, const char* plain) {
  const std::vector<Json> cases = ReferenceCases(file);
  ASSERT_GE(cases.size(), 17);
  for (const Json& sample : cases) {
    const std::string& text = StringOf(sample["text"]);
    const Tokens tokens = Must(model.tokenizer->Encode(text));
    EXPECT_EQ(tokens, sample[with_controls].get<Tokens>()) << text;
    EXPECT_EQ(Must(model.tokenizer->Decode(tokens)), sample.value("decoded", text));
    if (plain == nullptr) continue;
    EXPECT_EQ(Must(model.tokenizer->Encode(text, {.control_tokens = false})), sample[plain].get<Tokens>()) << text;
  }
}

TEST(Tokenizer, KimiK2MatchesTiktoken) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TextModel model = ReferenceModel("models/kimi-k2");
  ExpectCases(model, "models/kimi-k2/tokenizer-cases.jsonl", "ids", "ids_plain");
  EXPECT_EQ(model.tokenizer->size(), 163840);
  EXPECT_THAT(model.stop_tokens, ElementsAre(163585, 163586));
  EXPECT_EQ(model.sampling.temperature, 0.6F);
  EXPECT_EQ(model.reasoning_sampling.temperature, 1);
  EXPECT_EQ(model.reasoning_sampling.top_p, 0.95F);
}

TEST(Tokenizer, KimiK3MatchesTiktoken) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TextModel model = ReferenceModel("models/kimi-k3");
  ExpectCases(model, "models/kimi-k3/tokenizer-cases.json", "ids_with_special", "ids");
  EXPECT_THAT(model.stop_tokens, ElementsAre(163585, 163586));
}

TEST(Tokenizer, GgufAndTiktokenFormsOfOneVocabularyAgree) {
  SKIP_WITHOUT_REFERENCE_DATA();
  for (const char* folder : {"fixtures/kimi-k2-tiny-gguf", "fixtures/kimi-k2-tiny-int4"}) {
    const TextModel model = ReferenceModel(folder);
    ExpectCases(model, "fixtures/kimi-k2-tiny-int4/tokenizer-cases.jsonl", "ids", "ids_plain");
    EXPECT_EQ(model.tokenizer->size(), 512);
    EXPECT_THAT(model.stop_tokens, ElementsAre(481, 482));
    EXPECT_FALSE(model.tokenizer->IsSpecial(model.tokenizer->FindControl("</think>").value_or(482)));
  }
}

TEST(Tokenizer, K2HorizonMatchesHuggingFace) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const TextModel model = ReferenceModel("fixtures/k2-horizon-tiny-mxfp8");
  ExpectCases(model, "fixtures/k2-horizon-tiny-mxfp8/tokenizer-cases.jsonl", "ids", nullptr);
  EXPECT_THAT(Pieces(model, "a", {.add_bos = true}), ElementsAre("<|ifm|begin_of_text|>", "a"));
  EXPECT_THAT(model.stop_tokens, ElementsAre(1, 493));
}

// The reference for merging by rank, where a word's rank is its index in `words`.
Strings MergeSlowly(std::string_view text, const Strings& words) {
  Strings parts;
  for (const char byte : text) parts.emplace_back(1, byte);
  for (;;) {
    auto best = words.end();
    auto where = parts.end();
    for (auto part = parts.begin(); part + 1 != parts.end(); ++part) {
      if (const auto word = std::find(words.begin(), best, part[0] + part[1]); word != best) {
        best = word;
        where = part;
      }
    }
    if (best == words.end()) return parts;
    *where = *best;
    parts.erase(where + 1);
  }
}

TEST(Tokenizer, MergesTheLowestRankAndTheLeftmostFirst) {
  std::mt19937 random(1);
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 20; ++round) {
    Strings words(30);
    std::generate(words.begin(), words.end(), [&] { return word(2 + random() % 3); });
    const TextModel model = Must(FromGguf(ByteVocabulary(words)));
    for (size_t size = 5; size < 60; size += 6) {
      const std::string text = word(size);
      EXPECT_EQ(Pieces(model, text), MergeSlowly(text, words)) << text;
    }
  }
}

// Every part of the text is a token and every pair merges, so the tokens show how the text was split.
Strings Split(const char* pre_tokenizer, const std::string& text, const char* architecture = "llama") {
  Strings words;
  for (size_t size = 2; size <= text.size(); ++size) {
    for (size_t at = 0; at + size <= text.size(); ++at) words.push_back(text.substr(at, size));
  }
  Metadata::Values values = ByteVocabulary(words);
  values["general.architecture"] = architecture;
  values["tokenizer.ggml.pre"] = pre_tokenizer;
  Strings merges;
  for (const std::string& word : words) {
    for (size_t cut = 1; cut < word.size(); ++cut) {
      merges.push_back(Spelled(word.substr(0, cut)) + " " + Spelled(word.substr(cut)));
    }
  }
  values["tokenizer.ggml.merges"] = merges;
  values["tokenizer.ggml.add_bos_token"] = false;
  return Pieces(Must(FromGguf(values)), text);
}

TEST(Tokenizer, EachPreTokenizerSplitsInItsOwnWay) {
  const std::string text = "I'M 1234.aB中\n\n";
  EXPECT_THAT(Split("gpt-2", text), ElementsAre("I", "'", "M", " 1234", ".", "aB中", "\n\n"));
  EXPECT_THAT(Split("smollm", text), ElementsAre("I", "'", "M", " ", "1", "2", "3", "4", ".", "aB中", "\n\n"));
  EXPECT_THAT(Split("llama-bpe", text), ElementsAre("I", "'M", " ", "123", "4", ".aB中", "\n\n"));
  EXPECT_THAT(Split("qwen2", text), ElementsAre("I", "'M", " ", "1", "2", "3", "4", ".aB中", "\n\n"));
  EXPECT_THAT(Split("deepseek-v3", text), ElementsAre("I", "'M", " ", "123", "4", ".aB", "中", "\n\n"));
  EXPECT_THAT(Split("kimi-k2", text), ElementsAre("I'M", " ", "123", "4", ".a", "B", "中", "\n\n"));
  EXPECT_THAT(Split("k2-horizon", "क्\u200Dष x"), ElementsAre("क्\u200Dष", " x"));
  EXPECT_THAT(Split("gpt-2", "!\u180E!\u0085"), ElementsAre("!\u180E!", "\u0085"));
  EXPECT_THAT(Split("glm4", text), ElementsAre("I", "'M", " ", "123", "4", ".aB中", "\n\n"));
  EXPECT_THAT(Split("minimax-m2", text), ElementsAre("I'M", " ", "123", "4", ".a", "B中", "\n\n"));
  EXPECT_THAT(Split("tekken", text), ElementsAre("I", "'M", " ", "1", "2", "3", "4", ".a", "B中", "\n\n"));
  EXPECT_THAT(Split("tekken", ";\n//x"), ElementsAre(";\n//", "x"));
  EXPECT_THAT(Split("qwen35", "कि.\u0316"), ElementsAre("कि", ".\u0316"));
  EXPECT_THAT(Split("qwen2", "कि.\u0316"), ElementsAre("क", "ि.\u0316"));
}

TEST(Tokenizer, GraniteSplitsAsItsTokenizerJsonDoesDespiteItsGgufLabel) {
  EXPECT_THAT(Split("refact", "a   1"), ElementsAre("a", "   ", "1"));
  for (const char* architecture : {"granite", "granitemoe"}) {
    EXPECT_THAT(Split("refact", "a   1", architecture), ElementsAre("a", "  ", " 1"));
  }
}

TEST(Tokenizer, ThePreTokenizerDecidesOnBosAndOnTokensThatNoMergeReaches) {
  const auto encode = [](const char* pre_tokenizer) {
    Metadata::Values values = ByteVocabulary({"ab"}, {"<s>"});
    values["tokenizer.ggml.pre"] = pre_tokenizer;
    values["tokenizer.ggml.merges"] = Strings{"x y"};
    values["tokenizer.ggml.bos_token_id"] = int64_t{257};
    return Pieces(Must(FromGguf(values)), "ab", {.add_bos = true});
  };
  EXPECT_THAT(encode("llama-bpe"), ElementsAre("<s>", "ab"));
  EXPECT_THAT(encode("tekken"), ElementsAre("<s>", "ab"));
  EXPECT_THAT(encode("glm4"), ElementsAre("ab"));
  EXPECT_THAT(encode("llama4"), ElementsAre("a", "b"));
}

TEST(Tokenizer, KimiCutsLongRunsAsMoonshotDoes) {
  const TextModel model = Must(FromGguf(ByteVocabulary({"ab"})));
  std::string text = "b";
  while (text.size() < 25'002) text += "ab";
  const Strings pieces = Pieces(model, text);
  EXPECT_THAT(Strings(pieces.end() - 4, pieces.end()), ElementsAre("ab", "a", "b", "ab"));
}

TEST(Tokenizer, LongRunsOfOneCharacterSurviveARoundTrip) {
  Metadata::Values values = ByteVocabulary({"aa", "  ", "11"});
  values["tokenizer.ggml.pre"] = "qwen2";
  values["tokenizer.ggml.merges"] = Strings{"a a"};
  const TextModel model = Must(FromGguf(values));
  for (const char* unit : {"a", " ", "1", "\n", "\u0316"}) {
    std::string text;
    while (text.size() < 100'000) text += unit;
    EXPECT_TRUE(Must(model.tokenizer->Decode(Must(model.tokenizer->Encode(text)))) == text) << unit;
  }
}

TEST(Tokenizer, SentencePieceMergesByScoreAndFallsBackToBytes) {
  const TextModel model = Must(FromGguf({
      {"tokenizer.ggml.model", "llama"},
      {"tokenizer.ggml.tokens", Strings{"<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "▁a", "ab"}},
      {"tokenizer.ggml.token_type", std::vector<int64_t>{3, 6, 6, 1, 1, 1, 1, 1}},
      {"tokenizer.ggml.scores", std::vector<double>{0, 0, 0, -9, -9, -9, -2, -1}},
      {"tokenizer.ggml.bos_token_id", int64_t{0}},
  }));
  EXPECT_THAT(Must(model.tokenizer->Encode("ab aé", {.add_bos = true})), ElementsAre(0, 3, 7, 6, 1, 2));
  EXPECT_EQ(Must(model.tokenizer->Decode(Tokens{3, 7, 6, 1, 2})), "ab aé");
}

StatusOr<TextModel> FromFiles(const std::map<std::string, std::string>& files) {
  const TempDir folder;
  for (const auto& [name, contents] : files) WriteFile(folder / name, contents);
  return LoadTextModel(folder.path());
}

std::string TokenizerJson(const char* changes = "{}") {
  Json tokenizer = Json::parse(R"({
      "added_tokens": [{"id": 7, "content": "<s>", "special": true}, {"id": 8, "content": "cc"}],
      "pre_tokenizer": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4, "abc": 5, "Ġ": 6},
                "merges": ["b c", ["a", "b"], "ab c"]}})");
  tokenizer.merge_patch(Json::parse(changes));
  return tokenizer.dump();
}

TEST(Tokenizer, TokenizerJsonMergesOnlyItsListedPairs) {
  const TextModel model = Must(FromFiles({{"tokenizer.json", TokenizerJson()}}));
  EXPECT_THAT(Pieces(model, "abc a?b"), ElementsAre("a", "bc", " ", "a", "b"));
  EXPECT_THAT(Pieces(model, "<s>bcc", {.control_tokens = false}), ElementsAre("b", "cc"));
  const TextModel whole = Must(FromFiles({{"tokenizer.json", TokenizerJson(R"({"model": {"ignore_merges": true}})")}}));
  EXPECT_THAT(Pieces(whole, "abc"), ElementsAre("abc"));
  const TextModel none = Must(FromFiles({{"tokenizer.json", TokenizerJson(R"({"model": {"merges": []}})")}}));
  EXPECT_THAT(Pieces(none, "ab"), ElementsAre("a", "b"));
}

TEST(Tokenizer, SettingsComeFromTheFilesBesideIt) {
  const TextModel model = Must(FromFiles({
      {"tokenizer.json", TokenizerJson()},
      {"tokenizer_config.json", R"({"add_bos_token": true, "bos_token": {"content": "<s>"}, "chat_template": [
          {"name": "tool_use", "template": "a"}, {"name": "default", "template": "{{ bos_token }}b"}]})"},
      {"generation_config.json", "\uFEFF{\"eos_token_id\": [2, 99], \"temperature\": 0.5, \"top_k\": 20}"},
  }));
  const auto answer = [&](const char* request) { return Must(AnswerTokenize(model, Json::parse(request))).dump(); };
  EXPECT_EQ(answer(R"({"prompt": "a"})"), R"({"tokens":[7,0],"count":2})");
  EXPECT_EQ(answer(R"({"prompt": "a", "add_special_tokens": false})"), R"({"tokens":[0],"count":1})");
  EXPECT_EQ(answer(R"({"messages": [{"role": "user", "content": ""}]})"), R"({"tokens":[7,1],"count":2})");
  EXPECT_THAT(model.stop_tokens, ElementsAre(2));
  EXPECT_EQ(model.sampling.temperature, 0.5F);
  EXPECT_EQ(model.sampling.top_k, 20);
}

TEST(Tokenizer, ItsOwnFileNamesItsFolder) {
  const TempDir folder;
  WriteFile(folder / "tokenizer.json", TokenizerJson());
  EXPECT_THAT(Pieces(Must(LoadTextModel(folder / "tokenizer.json")), "ab"), ElementsAre("ab"));
}

TEST(Tokenizer, OlderCheckpointsNameTheirTokensInAFileOfTheirOwn) {
  const TextModel model = Must(FromFiles({
      {"tokenizer.json", TokenizerJson()},
      {"tokenizer_config.json", R"({"eos_token": "a", "chat_template": "{{ bos_token }}{{ eos_token }}"})"},
      {"special_tokens_map.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "b"})"},
  }));
  const Json request = Json::parse(R"({"messages": [{"role": "user", "content": ""}]})");
  EXPECT_THAT(Must(RenderChat(model, request)).tokens, ElementsAre(7, 0));
}

TEST(Tokenizer, WhatIsUnsupportedOrDamagedIsRefusedByName) {
  const auto changed = [](const char* changes) { return FromFiles({{"tokenizer.json", TokenizerJson(changes)}}); };
  EXPECT_THAT(changed(R"({"model": {"type": "Unigram"}})"), FailsWith("tokenizer.json: model: 'Unigram'"));
  EXPECT_THAT(changed(R"({"normalizer": {"type": "NFKC"}})"), FailsWith("normalizer: 'NFKC'"));
  EXPECT_THAT(changed(R"({"pre_tokenizer": {"type": "Whitespace"}})"), FailsWith("'Whitespace'"));
  EXPECT_THAT(changed(R"({"model": {"vocab": {"a": 1e12}}})"), FailsWith("a token's id"));
  EXPECT_THAT(FromFiles({{"tokenizer.json", TokenizerJson().substr(0, 50)}}), FailsWith("not a valid JSON"));

  const std::string config = R"({"added_tokens_decoder": {"2": {"content": "[EOS]"}}})";
  EXPECT_OK(FromFiles({{"tiktoken.model", "YQ== 0\r\nYg== 1\r\n"}, {"tokenizer_config.json", config}}));
  EXPECT_THAT(FromFiles({{"tiktoken.model", "YQ== 0\nYg"}, {"tokenizer_config.json", config}}), FailsWith("line 2"));
  EXPECT_THAT(FromFiles({{"tiktoken.model", "YQ== 0\n"}}), FailsWith("needs tokenizer_config.json"));

  Metadata::Values values = ByteVocabulary();
  values["tokenizer.ggml.pre"] = "bloom";
  EXPECT_THAT(FromGguf(values), FailsWith("made-up.gguf: tokenizer.ggml.pre: the pre-tokenizer 'bloom'"));
  values["tokenizer.ggml.model"] = "bert";
  EXPECT_THAT(FromGguf(values), FailsWith("'bert' is not supported"));
}

TEST(Tokenizer, WithoutOneTokensAreSpelledByNumber) {
  const TextModel model = Must(FromGguf({{"general.architecture", "llama"}, {"llama.vocab_size", int64_t{9}}}));
  EXPECT_EQ(Must(model.tokenizer->Decode(Tokens{8, 0})), "token_id:8token_id:0");
  EXPECT_THAT(model.tokenizer->Decode(Tokens{9}), FailsWith("ids run from 0 to 8"));
  EXPECT_THAT(model.tokenizer->Encode("a"), FailsWith("has no tokenizer"));
}

TEST(Tokenizer, WrongRequestsAreRefused) {
  const TextModel model = Must(FromGguf(ByteVocabulary()));
  for (const char* text : {"a\xFF", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80", "a\xE2\x82"}) {
    EXPECT_THAT(model.tokenizer->Encode(text), FailsWith("not valid UTF-8: byte 1"));
  }
  EXPECT_THAT(AnswerTokenize(model, Json::object()), FailsWith("either `prompt` or `messages`"));
  EXPECT_THAT(AnswerTokenize(model, {{"prompt", 1}}), FailsWith("prompt: expected a string"));
  EXPECT_THAT(AnswerDetokenize(model, {{"tokens", {1, -1}}}),
              FailsWith("tokens[1]: expected a token id from 0 to 255"));
  EXPECT_EQ(Must(AnswerDetokenize(model, {{"tokens", {97, 0xE2, 0x82}}})).dump(), "{\"prompt\":\"a\uFFFD\"}");
}

TEST(Nfc, ComposesAndOrdersMarks) {
  EXPECT_EQ(ToNfc("e\u0301 q\u0307\u0323 \u1112\u1161\u11AB \u212B"), "\u00E9 q\u0323\u0307 \uD55C \u00C5");
}

TEST(Tokenizer, PiecesThatALongTextRepeatsAreEncodedAsTheFirstTime) {
  const TextModel model = Must(FromGguf(ByteVocabulary({" a", " ab", "cd"})));
  const std::string line = " ab abcd é\n";
  const Tokens once = Must(model.tokenizer->Encode(line));
  std::string text;
  Tokens expected;
  while (expected.size() < 5000) {
    text += line;
    expected.insert(expected.end(), once.begin(), once.end());
  }
  EXPECT_EQ(Must(model.tokenizer->Encode(text)), expected);
}

Metadata GgufKeysOf(const char* changes) {
  const TempDir folder;
  WriteFile(folder / "tokenizer.json", TokenizerJson(changes));
  return Metadata(Must(TextAsGgufKeys({folder.path()}, 10)));
}

TEST(Tokenizer, GraniteAndQwen3GetTheGgufKeysThatLlamaCppNeeds) {
  const Metadata granite = GgufKeysOf(R"({"pre_tokenizer": {"type": "ByteLevel", "use_regex": true}})");
  EXPECT_EQ(Must(granite.String("tokenizer.ggml.pre")), "gpt-2");
  EXPECT_FALSE(Must(granite.Bool("tokenizer.ggml.add_bos_token")));

  const Metadata qwen3 = GgufKeysOf(R"json({
      "added_tokens": [{"id": 7, "content": "<think>"}, {"id": 8, "content": "<|fim_prefix|>"}],
      "normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
          {"type": "Split", "behavior": "Isolated", "pattern": {"Regex":
              "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})json"
                                    R"json(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
          {"type": "ByteLevel", "use_regex": false}]}})json");
  EXPECT_EQ(Must(qwen3.String("tokenizer.ggml.pre")), "qwen2");
  const auto types = Must(qwen3.Integers("tokenizer.ggml.token_type"));
  EXPECT_THAT(std::vector(types.begin() + 7, types.end()), ElementsAre(kGgufUserDefined, kGgufControl, kGgufUnused));
}

TEST(Tokenizer, EachPreTokenizerIsWrittenUnderANameWithTheSameSettings) {
  for (const PreTokenizer& original : PreTokenizers()) {
    SCOPED_TRACE(original.names[0]);
    for (const std::string_view name : original.names) EXPECT_EQ(Must(FindPreTokenizer(name)), &original) << name;
    Vocabulary vocabulary;
    original.ApplyTo(vocabulary);
    const Metadata keys(Must(WriteGgufVocabulary(vocabulary, 1)));
    const PreTokenizer& written = *Must(FindPreTokenizer(Must(keys.String("tokenizer.ggml.pre"))));
    EXPECT_EQ(written.patterns, original.patterns);
    EXPECT_EQ(written.nfc, original.nfc);
    EXPECT_EQ(written.ignore_merges, original.ignore_merges);
  }
}

TEST(Tokenizer, WrittenAsGgufKeysItIsTheSame) {
  SKIP_WITHOUT_REFERENCE_DATA();
  for (const auto& [folder, pre] : {std::pair("fixtures/kimi-k2-tiny-int4", "kimi-k2"),
                                    std::pair("fixtures/k2-horizon-tiny-mxfp8", "k2-horizon")}) {
    SCOPED_TRACE(folder);
    const Metadata::Values keys = Must(TextAsGgufKeys({ReferencePath(folder)}, 520));
    EXPECT_EQ(Must(Metadata(keys).String("tokenizer.ggml.pre")), pre);
    const TextModel original = ReferenceModel(folder);
    const TextModel copy = Must(FromGguf(keys));
    EXPECT_EQ(copy.tokenizer->size(), 520);
    EXPECT_EQ(copy.stop_tokens, original.stop_tokens);
    for (const Json& sample : ReferenceCases(fmt::format("{}/tokenizer-cases.jsonl", folder))) {
      const std::string& text = StringOf(sample["text"]);
      EXPECT_EQ(Must(copy.tokenizer->Encode(text, {.add_bos = true})),
                Must(original.tokenizer->Encode(text, {.add_bos = true})));
    }
    const Json request = Json::parse(R"({"messages": [{"role": "user", "content": "Hello"}]})");
    EXPECT_EQ(Must(TokenizeChat(copy, request)), Must(TokenizeChat(original, request)));
  }
}

}  // namespace
}  // namespace caravan::test
