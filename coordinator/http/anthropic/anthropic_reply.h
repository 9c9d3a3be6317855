// The replies of Anthropic's Messages API.
#pragma once

#include <memory>
#include <string>

#include "coordinator/http/generation.h"

namespace caravan::http {

// With `omit_thinking`, a thinking block has no text, and its signature carries the reasoning.
std::unique_ptr<WireFormat> MessageFormat(std::string model, bool omit_thinking);

}  // namespace caravan::http
