// Pre-tokenization: splits text into the pieces that BPE then encodes one by one.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

struct pcre2_real_code_8;

namespace caravan::text {

// Thread-safe.
class Splitter {
 public:
  // The patterns are in the syntax of Oniguruma, which Hugging Face uses.
  static StatusOr<Splitter> Compile(const std::vector<std::string>& patterns);

  // Splits `text`, which must be valid UTF-8, and appends its pieces. They cover the whole text.
  Status Split(std::string_view text, std::vector<std::string_view>& pieces) const { return Split(text, 0, pieces); }

 private:
  Status Split(std::string_view text, size_t level, std::vector<std::string_view>& pieces) const;

  std::vector<std::shared_ptr<pcre2_real_code_8>> patterns_;
};

// Returns the offsets at which Moonshot's wrapper of tiktoken cuts a long text before it tokenizes the parts.
std::vector<size_t> LongRunCuts(std::string_view text);

}  // namespace caravan::text
