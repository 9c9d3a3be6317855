// Runs a parsed template.
#pragma once

#include "coordinator/text/jinja/syntax.h"

namespace caravan::text::jinja {

MarkedText Run(const Program& program, const Dict& globals);

}  // namespace caravan::text::jinja
