// Tiny checkpoints of many model families, with what transformers computes from them. Link caravan_tiny_model.
// tests/worker/families/make_references.py writes the files that describe them.
#pragma once

#include <string>
#include <vector>

#include "base/inference/types.h"
#include "tests/support/checkpoint_writer.h"

namespace caravan::test {

struct FamilyReference {
  SafetensorsContents checkpoint;
  std::vector<TokenId> tokens;

  // After each of `tokens`: the likeliest next token, and its logprob.
  std::vector<TokenId> best_tokens;
  std::vector<float> best_logprobs;

  std::vector<float> last_logprobs;  // of every token of the vocabulary, after the last of `tokens`
};

std::vector<std::string> FamilyNames();

FamilyReference LoadFamily(const std::string& name);

}  // namespace caravan::test
