// The prompts and texts that users type, pipe in or name.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan::cli {

// Normalizes text, so that it does not matter which editor saved it: no byte order mark, "\n" between lines, and no
// newline at the end. Refuses anything that is not UTF-8 text.
StatusOr<std::string> PlainText(std::string bytes);

// Like PlainText, but also refuses blank text. Error messages start with `place`.
StatusOr<std::string> RequiredText(std::string_view place, std::string bytes);

std::string ReadStandardInput();

}  // namespace caravan::cli
