// The prompts and texts that users type, pipe in or name.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan {

// The same text, whichever editor saved it: no byte order mark, "\n" between lines, and none at the end. Refuses what
// is not UTF-8 text.
StatusOr<std::string> PlainText(std::string bytes);

// The same, but also refuses a blank one. Its messages start with `place`.
StatusOr<std::string> RequiredText(std::string_view place, std::string bytes);

std::string ReadStandardInput();

}  // namespace caravan
