// The tokenizer that a Vocabulary describes.
#pragma once

#include <memory>

#include "coordinator/text/bpe/vocabulary.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::text {

StatusOr<std::unique_ptr<const Tokenizer>> NewBpeTokenizer(Vocabulary vocabulary);

}  // namespace caravan::text
