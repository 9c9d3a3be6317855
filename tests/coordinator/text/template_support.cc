#include "tests/coordinator/text/template_support.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <regex>
#include <set>

#include "coordinator/text/python_format.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace model;
using namespace text;

using Strings = std::vector<std::string>;

constexpr const char* kQuestion = "Which files are there?";
constexpr int kFirstWord = 256;

// A template does not say which of its tokens end a turn; a checkpoint's generation_config.json does. These are the
// ones of well-known families that Caravan does not recognize by their spelling.
const Strings kEndsOfTurn = {"<｜end▁of▁sentence｜>",
                             "<|END_OF_TURN_TOKEN|>",
                             "<seed:eos>",
                             "[e~[",
                             "<end_of_sentence>",
                             "<SPECIAL_12>",
                             "</assistant>",
                             "<｜hy_eos:opensource｜>",
                             "<|calls|>",
                             "<|call|>",
                             "<|end|>",
                             "<sep>",
                             "<turn|>"};

// These end a turn or identify a family, so they are tokens in every kind of vocabulary.
const Strings kAlwaysTokens = {"<|im_end|>",     "<|eot_id|>",       "<|eom_id|>",    "<|end_of_text|>",
                               "<|ifm|im_end|>", "<|ifm|im_start|>", "<|im_middle|>", "<|start_of_role|>",
                               "<|open|>",       "<|close|>",        "<|sep|>",       "<|end_of_msg|>",
                               "<|tool_call|>"};

// These tokens are parts of tags.
const Strings kNamespaces = {"｜DSML｜", "｜NS｜", "]<]minimax[>["};

Json Question() { return {{"role", "user"}, {"content", kQuestion}}; }

Json Tools() {
  const Json parameters = Json::parse(R"({"type": "object", "properties": {
      "text": {"type": "string"}, "count": {"type": "integer"}, "ratio": {"type": "number"}, "flag": {"type": "boolean"},
      "rows": {"type": "array", "items": {"type": "object", "properties": {
          "cells": {"type": "array", "items": {"type": "string"}}, "hidden": {"type": "boolean"}}}}}})");
  return {Tool("put", parameters), Tool("put.all-2", nullptr)};
}

Json Request() { return {{"messages", Json::array({Question()})}, {"tools", Tools()}}; }

std::string Text(const Dialect& dialect, std::span<const TokenId> tokens) {
  return Must(dialect.model.tokenizer->Decode(tokens));
}

// Some templates build their tags from parts, so this also looks at what the template renders.
std::set<std::string> TagsOf(const std::string& source) {
  const TextModel plain = Must(FromGguf(ByteVocabulary({}, {}, source)));
  Json request = Request();
  request["messages"].push_back(AssistantMessage("", {{"put", {{"text", "a"}}}}));
  std::string text = source + Must(plain.tokenizer->Decode(TokenizeChat(plain, request).value_or(Tokens())));

  std::set<std::string> tags;
  for (const std::string& part : kNamespaces) {
    if (absl::StrContains(text, part)) tags.insert(part);
    text = absl::StrReplaceAll(text, {{part, " "}});
  }
  for (const std::string& end : kEndsOfTurn) {
    if (absl::StrContains(text, end)) tags.insert(end);
  }
  const std::regex tag(R"(<(?!/?(text|item)>)[^<>\s"'={}]{2,40}>|\[[A-Z_/]{2,}\])");
  tags.insert(std::sregex_token_iterator(text.begin(), text.end(), tag), std::sregex_token_iterator());
  return tags;
}

// The same reply, with its text cut into tokens of up to `longest` bytes, and a model that has those tokens.
std::pair<Dialect, Tokens> Resplit(const std::string& source, TagTokens tag_tokens, const Dialect& dialect,
                                   const Tokens& reply, size_t longest) {
  std::mt19937 random(longest);
  Strings words;
  std::vector<std::pair<bool, std::string>> pieces;  // whether each is a control token, and its text
  for (size_t i = 0; i < reply.size();) {
    const bool control = reply[i] >= kFirstWord;
    std::string piece = dialect.model.tokenizer->Bytes(reply[i++]);
    for (size_t more = random() % longest; !control && more > 0 && i < reply.size() && reply[i] < kFirstWord; --more) {
      piece += static_cast<char>(reply[i++]);
    }
    if (!control && piece.size() > 1 && std::ranges::count(words, piece) == 0) words.push_back(piece);
    pieces.emplace_back(control, piece);
  }
  Dialect other = ModelOfTemplate(source, tag_tokens, words);
  Tokens tokens;
  for (const auto& [control, piece] : pieces) {
    tokens.push_back(control ? *other.model.tokenizer->FindControl(piece)
                     : piece.size() == 1
                         ? static_cast<unsigned char>(piece[0])
                         : kFirstWord + static_cast<TokenId>(std::ranges::find(words, piece) - words.begin()));
  }
  return {std::move(other), std::move(tokens)};
}

// Follows the masks, as a cluster does, and then parses.
void ExpectCalls(const Dialect& dialect, const Json& request, const Tokens& reply, const NamedArguments& calls) {
  SCOPED_TRACE(Text(dialect, reply));
  const ChatPrompt prompt = Must(dialect.Render(request));
  std::shared_ptr<const Constraint> state = prompt.constraint;
  for (size_t i = 0; i < reply.size(); ++i) {
    ASSERT_TRUE(state->Allowed()->Has(reply[i])) << "after " << Text(dialect, std::span(reply).first(i));
    state = state->After(reply[i]);
    ASSERT_NE(state, nullptr);
  }
  EXPECT_TRUE(state->Allowed()->Has(dialect.model.stop_tokens[0]));

  const TextDelta parsed = dialect.Parse(prompt, reply);
  EXPECT_EQ(absl::StripAsciiWhitespace(parsed.reasoning + parsed.content), "");
  ASSERT_EQ(parsed.calls.size(), calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    EXPECT_EQ(parsed.calls[i].name, calls[i].first);
    EXPECT_EQ(nlohmann::json::parse(parsed.calls[i].arguments, nullptr, false), nlohmann::json(calls[i].second))
        << parsed.calls[i].arguments;
  }
}

// The next prompt must show a call and its result, and markers that they quote must stay text.
void ExpectToolLoop(const Dialect& dialect, const std::string& all_tags) {
  const auto prompt = [&](const std::string& text) {
    Json request = Request();
    request["messages"].push_back(
        AssistantMessage("Looking.", {{"put", {{"text", "first " + text}}}, {"put", {{"text", "second"}}}}));
    const Json calls = request["messages"][1]["tool_calls"];
    for (const Json& call : calls) {
      request["messages"].push_back({{"role", "tool"}, {"tool_call_id", call["id"]}, {"content", "result " + text}});
    }
    return Must(dialect.Render(request)).tokens;
  };
  Tokens plain = prompt("");
  for (const char* part : {"put.all-2", "first", "second", "result"})
    EXPECT_THAT(Text(dialect, plain), testing::HasSubstr(part));
  Tokens quoting = prompt(all_tags);
  for (Tokens* tokens : {&plain, &quoting}) std::erase_if(*tokens, [](TokenId token) { return token < kFirstWord; });
  EXPECT_EQ(Text(dialect, quoting), Text(dialect, plain));
}

// As much of a reply's reasoning and content as the template renders must come back apart.
void ExpectReasoningAndContent(const Dialect& dialect, const NamedArguments& calls) {
  Json request = Request();
  request["chat_template_kwargs"] = {{"enable_thinking", true}, {"reasoning_effort", "high"}};
  Json message = AssistantMessage("Here.", calls);
  message["reasoning_content"] = "Because.";
  const Tokens reply = RenderedReply(dialect, request, message);
  const std::string text = Text(dialect, reply);
  SCOPED_TRACE(text);
  const ChatPrompt prompt = Must(dialect.Render(request));
  EXPECT_TRUE(dialect.Allows(prompt, reply));
  const TextDelta parsed = dialect.Parse(prompt, reply);
  EXPECT_EQ(absl::StrContains(parsed.reasoning, "Because."), absl::StrContains(text, "Because."));
  // Nemotron Nano v2 renders the last message inside the open reasoning, as the start of a reply to be continued.
  const bool is_reasoning = prompt.in_reasoning && text.starts_with("Here.");
  EXPECT_EQ(absl::StrContains(is_reasoning ? parsed.reasoning : parsed.content, "Here."),
            absl::StrContains(text, "Here."));
  EXPECT_EQ(parsed.calls.size(), absl::StrContains(text, "put") ? calls.size() : 0);
}

void CheckCalls(const std::string& source, TagTokens tag_tokens, const Dialect& dialect, bool parallel) {
  const Json each_type = Json::parse(R"({"text": "12", "count": -3, "ratio": 0.5, "flag": true,
      "rows": [{"cells": ["a", "true", ""], "hidden": false}, {"cells": []}, {}]})");
  std::vector<NamedArguments> samples = {{{"put.all-2", Json::object()}}, {{"put", each_type}}};
  for (const char* text : {"", " a ", "\nline\n\n", "null", "{\"a\": [1}", "\"}] <b>&amp;</b> </ \\n \t é 漢 😀 ```"}) {
    samples.push_back({{"put", {{"text", text}, {"flag", false}}}});
  }
  if (parallel) samples.push_back({{"put", each_type}, {"put.all-2", Json::object()}});

  Json required = Request();
  required["tool_choice"] = "required";
  for (const NamedArguments& calls : samples) {
    const Tokens reply = RenderedReply(dialect, Request(), AssistantMessage("", calls));
    ExpectCalls(dialect, Request(), reply, calls);
    ExpectCalls(dialect, required, reply, calls);
    for (const size_t longest : {3, 12}) {
      if (&calls != &samples.back()) break;
      const auto [other, tokens] = Resplit(source, tag_tokens, dialect, reply, longest);
      ExpectCalls(other, Request(), tokens, calls);
    }
  }
  const ChatPrompt prompt = Must(dialect.Render(Request()));
  EXPECT_FALSE(
      dialect.Allows(prompt, RenderedReply(dialect, Request(), AssistantMessage("", {{"put", {{"count", "x"}}}}))));

  ExpectReasoningAndContent(dialect, {});
  ExpectReasoningAndContent(dialect, samples[0]);

  std::string all_tags;
  for (TokenId token = kFirstWord; token < dialect.model.tokenizer->size(); ++token) {
    all_tags += dialect.model.tokenizer->Bytes(token);
  }
  ExpectToolLoop(dialect, all_tags);
}

}  // namespace

std::string SampleTemplate(std::string_view name) {
  return ReadFile(SourcePath(fmt::format("tests/coordinator/text/templates/{}.jinja", name)));
}

Dialect ModelOfTemplate(const std::string& source, TagTokens tag_tokens, const Strings& words) {
  const std::set<std::string> tags = TagsOf(source);
  Strings ends = {"</s>"};
  std::ranges::copy_if(kEndsOfTurn, std::back_inserter(ends),
                       [&](const std::string& end) { return tags.contains(end); });
  ends.resize(std::min<size_t>(ends.size(), tags.contains("<|calls|>") ? 2 : 3));

  Strings controls = ends;
  controls.emplace_back("<s>");
  Strings added;
  for (const std::string& tag : tags) {
    if (std::ranges::count(controls, tag) > 0) continue;
    const std::string lower = absl::AsciiStrToLower(tag);
    const bool some = absl::StrContains(lower, "tool") || absl::StrContains(lower, "think") ||
                      std::ranges::count(kNamespaces, tag) > 0;
    if (tag_tokens == TagTokens::kSpecial || std::ranges::count(kAlwaysTokens, tag) > 0) {
      controls.push_back(tag);
    } else if (tag_tokens == TagTokens::kSome && some) {
      added.push_back(tag);
    }
  }
  controls.insert(controls.end(), added.begin(), added.end());

  Metadata::Values keys = ByteVocabulary(words, controls, source);
  auto& types = std::get<std::vector<int64_t>>(keys["tokenizer.ggml.token_type"]);
  std::fill(types.end() - std::ssize(added), types.end(), 4);
  const int64_t first_control = kFirstWord + std::ssize(words);
  keys["tokenizer.ggml.bos_token_id"] = first_control + std::ssize(ends);
  for (int64_t i = 0; const char* end : {"eos", "eot", "eom"}) {
    if (i < std::ssize(ends)) keys[fmt::format("tokenizer.ggml.{}_token_id", end)] = first_control + i++;
  }
  return {"template", Must(FromGguf(std::move(keys)))};
}

Json AssistantMessage(const std::string& content, const NamedArguments& calls) {
  Json message = {{"role", "assistant"}, {"content", content}};
  for (const auto& [name, arguments] : calls) {
    const std::string id = fmt::format("call_{:024}", message["tool_calls"].size());
    message["tool_calls"].push_back({{"id", id}, {"function", {{"name", name}, {"arguments", PythonJson(arguments)}}}});
  }
  return message;
}

Tokens RenderedReply(const Dialect& dialect, const Json& request, const Json& message) {
  const auto after_question = [&](const Tokens& tokens) {
    const Tokens question = dialect.Encode(kQuestion);
    return Tokens(std::ranges::find_end(tokens, question).end(), tokens.end());
  };
  Json next = request;
  next["messages"] = Json::array({Question()});
  const ChatPrompt prompt = Must(dialect.Render(next));
  next["messages"].push_back(message);
  next["add_generation_prompt"] = false;
  const Tokens header = after_question(prompt.tokens);
  Tokens reply = after_question(Must(dialect.Render(next)).tokens);

  size_t common = std::ranges::mismatch(header, reply).in1 - header.begin();
  std::string closer;
  if (common < header.size()) {
    // The generation prompt has reasoning markers where a past turn has others or none. The reply is then what follows
    // those of the past turn, and it closes the reasoning if the prompt has opened it.
    const std::string text = Text(dialect, std::span(header).first(common));
    const size_t open = text.find_last_of("<>");
    if (open != std::string::npos && text[open] == '<') common -= text.size() - open;
    const std::regex markers(R"(^(\s*<[^<>]*think[^<>]*>)*)", std::regex::icase);
    std::smatch skipped;
    const std::string rest = Text(dialect, std::span(reply).subspan(common));
    std::regex_search(rest, skipped, markers);
    common += dialect.Encode(skipped.str()).size();
    const std::string opening = Text(dialect, header);
    if (prompt.in_reasoning && absl::StrContains(absl::AsciiStrToLower(opening), "think"))
      closer = opening.substr(0, opening.rfind('>') + 1).substr(opening.rfind('<'));
    closer = absl::StrReplaceAll(closer, {{"<|START", "<|END"}, {"<", "</"}});
  }
  reply.erase(reply.begin(), reply.begin() + static_cast<ptrdiff_t>(common));
  reply.erase(std::ranges::find_first_of(reply, dialect.model.stop_tokens), reply.end());
  const Tokens closing = dialect.Encode(closer);
  reply.insert(reply.begin(), closing.begin(), closing.end());
  return reply;
}

StatusOr<std::string> CheckTemplate(const std::string& source) {
  StatusOr<std::string> syntax = ModelOfTemplate(source, TagTokens::kSpecial).model.chat->DescribeCalls();
  for (const TagTokens tag_tokens : kAllTagTokens) {
    SCOPED_TRACE(fmt::format("vocabulary {}", static_cast<int>(tag_tokens)));
    const Dialect dialect = ModelOfTemplate(source, tag_tokens);
    const StatusOr<std::string> found = dialect.model.chat->DescribeCalls();
    EXPECT_EQ(found.ok(), syntax.ok()) << dialect.model.DescribeTools();
    if (found.ok()) {
      CheckCalls(source, tag_tokens, dialect, /*parallel=*/!found->ends_with("one call in a reply"));
    } else {
      EXPECT_FALSE(dialect.Render(Request()).ok());
    }
  }
  return syntax;
}

}  // namespace caravan::test
