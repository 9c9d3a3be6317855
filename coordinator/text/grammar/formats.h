// The values of JSON Schema's `format` for strings.
#pragma once

#include <optional>
#include <string_view>

#include "coordinator/text/grammar/automaton.h"

namespace caravan::text::grammar {

// Returns the usual spellings of a format, all of them valid, or nullopt for an unknown format.
std::optional<Language> StringsOfFormat(std::string_view name);

}  // namespace caravan::text::grammar
