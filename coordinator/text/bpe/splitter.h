// Cuts text into the pieces that merging never crosses.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

struct pcre2_real_code_8;

namespace caravan {

// Thread-safe.
class Splitter {
 public:
  // The patterns are in the syntax of Oniguruma, which Hugging Face uses.
  static StatusOr<Splitter> Compile(const std::vector<std::string>& patterns);

  // Appends all of `text`, which is valid UTF-8, in pieces.
  Status Split(std::string_view text, std::vector<std::string_view>& pieces) const { return Split(text, 0, pieces); }

 private:
  Status Split(std::string_view text, size_t level, std::vector<std::string_view>& pieces) const;

  std::vector<std::shared_ptr<pcre2_real_code_8>> patterns_;
};

// The offsets at which Moonshot's wrapper cuts a long text before it tokenizes the parts.
std::vector<size_t> LongRunCuts(std::string_view text);

}  // namespace caravan
