// Kimi K3's chat format, which is built in because its checkpoint has no Jinja template.
#pragma once

#include <memory>

#include "coordinator/text/chat_format.h"
#include "coordinator/text/reply/kimi_k3_markup.h"
#include "coordinator/text/reply/reply_compiler.h"

namespace caravan::text {

std::unique_ptr<const ChatFormat> NewKimiK3Format(const ModelTokens& tokens, const KimiK3Markers& markers);

}  // namespace caravan::text
