// A JSON Schema, as far as a reply that is drawn from its masks. The first byte of an input chooses the model's syntax,
// whether the schema is a tool's, and whether it is strict.

#include "tests/coordinator/text/reply_support.h"
#include "tests/fuzz/target.h"

namespace caravan::test {
namespace {

using namespace text;

constexpr unsigned kCall = 1, kStrict = 2, kDialect = 4;
constexpr size_t kMaxTokens = 48;

}  // namespace

std::vector<std::string> FuzzSeeds() {
  std::vector<std::string> seeds;
  for (const Json& sample : SchemaCases()) {
    const size_t choices = seeds.size() % 64;
    const Json schema = (choices & kCall) != 0 ? Wrapped(sample["schema"]) : sample["schema"];
    seeds.push_back(static_cast<char>(choices) + schema.dump());
  }
  return seeds;
}

bool Fuzz(std::string_view input) {
  if (input.empty()) return false;
  const unsigned choices = static_cast<unsigned char>(input[0]);
  const StatusOr<Json> schema = ParseBody(input.substr(1));
  if (!schema.ok()) return false;
  const Dialect& dialect = Dialects()[choices / kDialect % Dialects().size()];
  const bool call = (choices & kCall) != 0, strict = (choices & kStrict) != 0;
  const StatusOr<ChatPrompt> prompt = dialect.Render(call ? Requiring(*schema, strict) : SchemaFormat(*schema, strict));
  if (!prompt.ok()) return false;

  std::mt19937 random(std::hash<std::string_view>()(input));
  if (const std::optional<Tokens> reply = dialect.Walk(*prompt, kMaxTokens, random)) {
    const TextDelta parsed = dialect.Parse(*prompt, *reply);
    EXPECT_EQ(parsed.calls.empty(), !call);
    const std::string& text = call ? parsed.calls.back().arguments : parsed.content;
    EXPECT_TRUE(Json::accept(text) && !HasRepeatedKey(text)) << text;
  }
  return true;
}

}  // namespace caravan::test
