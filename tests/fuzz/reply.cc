// What a model writes, parsed into reasoning, content and tool calls. The first byte of an input chooses the model's
// syntax and whether it has tools. Each later byte is that byte's token, but 0xFF and the next are one of the others.

#include "coordinator/text/utf8.h"
#include "tests/coordinator/text/reply_support.h"
#include "tests/fuzz/target.h"

namespace caravan::test {
namespace {

using namespace text;

constexpr int kByteTokens = 256;
constexpr char kEscape = '\xFF';

struct Request {
  const Dialect& dialect;
  ChatPrompt prompt;
};

// Those with tools come first.
const std::vector<Request>& Requests() {
  static const std::vector<Request> requests = [] {
    const Json parameters = Json::parse(R"({"type": "object", "additionalProperties": true, "properties": {
        "path": {"type": "string"}, "depth": {"type": "integer"}, "or": {"type": ["string", "array", "null"]}}})");
    const Json tools = {{"tools", {Tool("ls", parameters), Tool("ls.all", nullptr)}}};
    std::vector<Request> all;
    for (const Json& more : {tools, Json::object()}) {
      for (const Dialect& dialect : Dialects()) all.push_back({dialect, Must(dialect.Render(more))});
    }
    return all;
  }();
  return requests;
}

Tokens TokensOf(std::string_view bytes, int vocabulary) {
  Tokens tokens;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const bool escaped = bytes[i] == kEscape && i + 1 < bytes.size();
    const int byte = static_cast<unsigned char>(bytes[escaped ? ++i : i]);
    tokens.push_back(escaped ? kByteTokens + byte % (vocabulary - kByteTokens) : byte);
  }
  return tokens;
}

// The same reply, with a token for each byte of its text.
Tokens InPieces(const Tokens& reply, const Tokenizer& tokenizer) {
  Tokens pieces;
  for (const TokenId token : reply) {
    const std::string bytes = tokenizer.Bytes(token);
    if (tokenizer.FindControl(bytes)) {
      pieces.push_back(token);
    } else {
      for (const char byte : bytes) pieces.push_back(static_cast<unsigned char>(byte));
    }
  }
  return pieces;
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const Json arguments = Json::parse(R"({"path": "a \"é\"\n<b>", "depth": 10, "or": [true, {"k": 1.5}]})");
  std::vector<std::string> seeds;
  for (const auto& [dialect, prompt] : Requests()) {
    std::string seed(1, static_cast<char>(seeds.size()));
    for (const TokenId token : dialect.Reply("Look, 漢.", {{"ls.all", Json::object()}, {"ls", arguments}})) {
      if (token >= kByteTokens) seed += kEscape;
      seed += static_cast<char>(token % kByteTokens);
    }
    seeds.push_back(seed);
  }
  return seeds;
}

bool Fuzz(std::string_view input) {
  if (input.empty()) return false;
  const auto& [dialect, prompt] = Requests()[static_cast<unsigned char>(input[0]) % Requests().size()];
  const Tokenizer& tokenizer = *dialect.model.tokenizer;
  const Tokens reply = TokensOf(input.substr(1), tokenizer.size());
  const TextDelta parsed = dialect.Parse(prompt, reply);
  EXPECT_OK(CheckUtf8(Summary(parsed)));
  EXPECT_EQ(Summary(dialect.Parse(prompt, InPieces(reply, tokenizer))), Summary(parsed));
  if (prompt.constraint == nullptr) return true;

  // What the grammar lets through has whole calls, unless it goes on past a stop token.
  if (std::ranges::count(reply, dialect.model.stop_tokens[0]) > 0 || !dialect.Allows(prompt, reply)) return false;
  for (const ToolCallDelta& call : parsed.calls) {
    EXPECT_TRUE(call.arguments.starts_with('{') && Json::accept(call.arguments)) << call.arguments;
  }
  return true;
}

}  // namespace caravan::test
