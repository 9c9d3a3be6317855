// What a checkpoint's files say about its text, whether they are a GGUF or a folder.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/text/bpe/vocabulary.h"

namespace caravan::model {
struct TokenizerSource;
}  // namespace caravan::model

namespace caravan::text {

struct TextFiles {
  std::optional<Vocabulary> vocabulary;
  std::optional<int64_t> embedding_rows;
  std::string chat_template;
  std::string tool_use_template;  // for requests with tools, in a checkpoint that has a template just for them
  std::map<std::string, std::string> named_tokens;  // the spellings of bos_token, eos_token, pad_token and unk_token
  std::vector<int64_t> end_tokens;
  std::optional<double> temperature;
  std::optional<double> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
};

StatusOr<TextFiles> ReadTextFiles(const model::TokenizerSource& source);

}  // namespace caravan::text
