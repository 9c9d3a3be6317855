#include "coordinator/text/output_decoder.h"

#include <random>

#include "coordinator/text/utf8.h"
#include "tests/coordinator/text/reply_support.h"

namespace caravan::test {
namespace {

using namespace text;

using testing::ElementsAre;
using Strings = std::vector<std::string>;

// The content that each token gives, and then that of Finish.
Strings Stream(const Strings& words, const Strings& stops) {
  const TextModel model = Must(FromGguf(ByteVocabulary(words)));
  OutputDecoder decoder(model, stops);
  Strings pieces;
  for (TokenId token = 256; token < model.tokenizer->size(); ++token) pieces.push_back(decoder.Add(token).content);
  pieces.push_back(decoder.Finish().content);
  return pieces;
}

// "REASONING|CONTENT"
std::string Parse(const TextModel& model, bool in_reasoning, std::string_view output, const Strings& stops = {}) {
  OutputDecoder decoder(model, {.in_reasoning = in_reasoning}, stops);
  TextDelta whole;
  const auto add = [&](const TextDelta& text) {
    EXPECT_OK(CheckUtf8(text.reasoning));
    EXPECT_OK(CheckUtf8(text.content));
    whole.reasoning += text.reasoning;
    whole.content += text.content;
  };
  for (const TokenId token : Must(model.tokenizer->Encode(output))) add(decoder.Add(token));
  add(decoder.Finish());
  return whole.reasoning + "|" + whole.content;
}

TEST(OutputDecoder, StopStringsMatchAcrossAndInsideTokens) {
  EXPECT_THAT(Stream({"aE", "ND", "more"}, {"END"}), ElementsAre("a", "", "", ""));
  EXPECT_THAT(Stream({"?\n"}, {"\n"}), ElementsAre("?", ""));
  EXPECT_THAT(Stream({"aE", "N"}, {"END"}), ElementsAre("a", "", "EN"));
  EXPECT_THAT(Stream({"EN", "EN", "x"}, {"END", ""}), ElementsAre("", "EN", "ENx", ""));
}

TEST(OutputDecoder, GivesWholeCharactersOnly) {
  EXPECT_THAT(Stream({"\xF0", "\x9F", "\x98", "\x80"}, {}), ElementsAre("", "", "", "😀", ""));
  EXPECT_THAT(Stream({"a\xF0", "\x9F"}, {}), ElementsAre("a", "", ""));
  EXPECT_THAT(Stream({"\xF0\x9F", "a", "\x80"}, {}), ElementsAre("", "\uFFFDa", "\uFFFD", ""));
  EXPECT_THAT(Stream({"é", "è"}, {"éa"}), ElementsAre("", "éè", ""));
}

TEST(StopStrings, AgreeWithASearchOfTheWholeText) {
  std::mt19937 random(1);
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += "ab"[random() % 2];
    return text;
  };
  for (int round = 0; round < 1000; ++round) {
    const Strings strings = {word(6), word(4)};
    StopStrings stops(strings);
    std::string text;
    std::string given;
    while (text.size() < 20) {
      const std::string piece = word(random() % 5);
      text += piece;
      given += stops.Add(piece);
    }
    given += stops.Finish();

    std::pair<size_t, size_t> first = {text.size() + 1, text.size()};  // its end and its start
    for (const std::string& stop : strings) {
      if (const size_t at = text.find(stop); at != std::string::npos) first = std::min(first, {at + stop.size(), at});
    }
    EXPECT_EQ(given, text.substr(0, first.second)) << "round " << round;
    EXPECT_EQ(stops.stopped(), first.first <= text.size());
  }
}

TEST(OutputDecoder, SeparatesReasoningWhetherOrNotItsTagsAreTokens) {
  for (const Strings& tags : {Strings{"<think>", "</think>", "<|tool_calls_section_begin|>"}, Strings{}}) {
    Strings controls = {"<|im_end|>", "[PAD]"};
    controls.insert(controls.end(), tags.begin(), tags.end());
    const TextModel model = KimiK2With(controls);
    EXPECT_EQ(Parse(model, true, "é<</think>\nb[PAD]<|im_end|>"), "é<|\nb");
    EXPECT_EQ(Parse(model, true, "a</thi"), "a</thi|");
    EXPECT_EQ(Parse(model, true, "a<|tool_calls_section_begin|>b"), "a|<|tool_calls_section_begin|>b");
    EXPECT_EQ(Parse(model, true, "a.b</think>c.d", {"."}), "a.b|c");
    EXPECT_EQ(Parse(model, false, "<think>a</think>b"), "a|b");
    EXPECT_EQ(Parse(model, false, "<t><think>a</think>"), "|<t><think>a</think>");
  }
}

TEST(OutputDecoder, DropsTheNewlinesThatATemplatePutsAfterTags) {
  const TextModel model = Must(FromGguf(ByteVocabulary({}, {}, R"({{ '<think>\n' }})")));
  EXPECT_EQ(Parse(model, false, "<think>\na\n</think>\n\nb\n"), "a\n|b\n");
}

TEST(OutputDecoder, AnyOfK2HorizonsClosingTagsEndsItsReasoning) {
  const TextModel& model = DialectNamed("spelled").model;
  EXPECT_EQ(Parse(model, true, "a</ifm|think>b"), "a|b");
  EXPECT_EQ(Parse(model, true, "a</ifm|think_faster>b"), "a|b");
  EXPECT_EQ(Parse(model, true, "a<ifm|tool_calls>b"), "a|<ifm|tool_calls>b");
}

TEST(OutputDecoder, CountsReasoningTokens) {
  const TextModel model = Must(FromGguf(ByteVocabulary({}, {"</think>"}, "<think>")));
  OutputDecoder decoder(model, {.in_reasoning = true}, {});
  for (const TokenId token : Must(model.tokenizer->Encode("ab</think>cd"))) decoder.Add(token);
  EXPECT_EQ(decoder.reasoning_tokens(), 3);
}

TEST(OutputDecoder, KimiK3ParsesAlikeWhenTagsAreIncomplete) {
  const TextModel model = ByteKimiK3();
  const std::string answer = "An answer that is longer than any tag ✓";
  for (const char* between : {
           "<|close|>think<|sep|><|open|>response<|sep|>",
           "<|close|>think<|open|>response<|sep|>",
           "<|close|>think<|sep|><|open|>response",
           "<|close|><|sep|><|open|>response<|sep|>",
           "<|open|>response<|sep|>",
           "<|close|>think<|sep|>",
           "<|close|>think",
           "<|close|>",
       }) {
    for (const char* end : {
             "<|close|>response<|sep|><|close|>message<|sep|><|end_of_msg|>",
             "<|close|>response<|close|>message<|end_of_msg|>",
             "<|close|><|sep|><|close|>mess",
             ("<|open|>tools<|sep|><|open|>call tool=\"a_long_name\" index=\"1\"<|sep|><|open|>argument "
              "key=\"k\"<|sep|>v"
              "<|close|><|sep|><|close|>call<|sep|><|close|>tools<|sep|>"),
             "",
         }) {
      EXPECT_EQ(Parse(model, true, fmt::format("why{}{}{}", between, answer, end)), "why|" + answer) << between << end;
    }
  }
  EXPECT_EQ(Parse(model, false, "a<|close|>response<|sep|>"), "|a");
}

}  // namespace
}  // namespace caravan::test
