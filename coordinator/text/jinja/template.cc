#include "coordinator/text/jinja/template.h"

#include "coordinator/text/jinja/interpreter.h"
#include "coordinator/text/jinja/json.h"
#include "coordinator/text/jinja/parser.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {

StatusOr<Template> Template::Parse(std::string_view source) {
  RETURN_IF_ERROR(CheckUtf8(source));
  try {
    ResetBudget(kMaxSteps);
    Template parsed;
    parsed.program_ = ParseProgram(Lex(source));
    return parsed;
  } catch (const Failure& failure) {
    return Invalid("{}", failure.what());
  }
}

StatusOr<MarkedText> Template::Render(const Variables& variables, size_t max_steps) const {
  try {
    ResetBudget(max_steps);
    const Value untrusted = FromJson(variables.untrusted, /*trusted=*/false, variables.trusted_words);
    const Value trusted = FromJson(variables.trusted, /*trusted=*/true, {});
    Dict globals = untrusted.dict();
    for (const auto& [name, value] : trusted.dict()) Assign(globals, name, value);
    return Run(*program_, globals);
  } catch (const Failure& failure) {
    return Invalid("{}", failure.what());
  }
}

}  // namespace caravan::text::jinja
