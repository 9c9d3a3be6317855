// The text side of a checkpoint as a GGUF's keys.
#pragma once

#include "base/status.h"
#include "model/metadata.h"

namespace caravan::model {
struct TokenizerSource;
}  // namespace caravan::model

namespace caravan::text {

// The tokenizer.* and general.sampling.* keys, with unused tokens up to `embedding_rows`. Empty without a tokenizer.
// Fails for a tokenizer that GGUF cannot describe.
StatusOr<model::Metadata::Values> TextAsGgufKeys(const model::TokenizerSource& source, int embedding_rows);

}  // namespace caravan::text
