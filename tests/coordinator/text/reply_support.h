// Small models with each call syntax, and ways to make them reply.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tests/coordinator/text/text_support.h"

namespace caravan::test {

struct Dialect {
  std::string name;
  text::TextModel model;
  text::Json options;   // chat_template_kwargs
  Tokens more_closers;  // Walk favours these as well as Closers

  // With the fields of `more`.
  StatusOr<text::ChatPrompt> Render(const text::Json& more) const;

  // A reply that reasons "why", and then has `content` and calls, as the model's publisher would write it. Each call
  // is a name and an object.
  Tokens Reply(const std::string& content, const std::vector<std::pair<std::string, text::Json>>& calls = {}) const;

  Tokens Encode(std::string_view text) const { return Must(model.tokenizer->Encode(text)); }

  // Feeds the tokens one by one, and joins the pieces.
  text::TextDelta Parse(const text::ChatPrompt& prompt, const Tokens& reply) const;

  // Whether the constraint allows the reply, and then its end.
  bool Allows(const text::ChatPrompt& prompt, const Tokens& reply) const;

  // A random reply that the constraint allows, or nothing if it does not end in time. Some of its masks are compared
  // with what each token really does.
  std::optional<Tokens> Walk(const text::ChatPrompt& prompt, size_t most_tokens, std::mt19937& random) const;
};

// kimi-k2, kimi-k3, and K2-Horizon's xml, xml_typed and json; and spelled, which is xml without tokens for its tags.
const std::vector<Dialect>& Dialects();
const Dialect& DialectNamed(std::string_view name);

// A model with Kimi K2's syntax, which has only these of its markers as tokens.
text::TextModel KimiK2With(std::vector<std::string> controls);

text::Json Tool(const std::string& name, const text::Json& parameters, bool strict = false);
text::Json Requiring(const text::Json& parameters, bool strict = true);  // a call to the tool f
text::Json SchemaFormat(const text::Json& schema, bool strict = true);

// Each has a `name`, a `schema`, and lists of `valid` and `invalid` values.
const std::vector<text::Json>& SchemaCases();

// An object whose one property, `v`, is the schema.
text::Json Wrapped(text::Json schema);

// "REASONING|CONTENT|NAME ARGUMENTS|..."
std::string Summary(const text::TextDelta& reply);

bool HasRepeatedKey(const std::string& text);

// The tokens that tend to bring an output to its end.
Tokens Closers(const text::TextModel& model);

// An allowed token. One time in two it is among `closers`, if any of them is allowed.
TokenId DrawToken(const TokenMask& mask, const Tokens& closers, std::mt19937& random);

}  // namespace caravan::test
