// A recursive-descent parser for Jinja's grammar.
#pragma once

#include <memory>
#include <vector>

#include "coordinator/text/jinja/lexer.h"
#include "coordinator/text/jinja/syntax.h"

namespace caravan::text::jinja {

std::shared_ptr<const Program> ParseProgram(const std::vector<Lexeme>& lexemes);

}  // namespace caravan::text::jinja
