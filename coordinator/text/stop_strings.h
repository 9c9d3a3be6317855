// Ends a stream of text at the first of some strings.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::text {

// The result does not depend on how the text is cut into pieces, and each byte costs constant time for each string.
class StopStrings {
 public:
  // An empty string never matches.
  explicit StopStrings(const std::vector<std::string>& strings);

  // The text that is now known to come before any stop string.
  std::string Add(std::string_view text);

  // The text that was held back.
  std::string Finish();

  bool stopped() const { return !met_.empty(); }
  const std::string& met() const { return met_; }

 private:
  // Knuth, Morris and Pratt's matcher.
  struct Matcher {
    std::string text;
    std::vector<size_t> fallback;  // for each length matched, the longest shorter match that ends there too
    size_t matched = 0;

    size_t Next(size_t length, char byte) const;
  };

  std::vector<Matcher> matchers_;
  std::string held_;
  std::string met_;
};

}  // namespace caravan::text
