// A string that remembers which of its bytes a chat format wrote and which came from a request.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::text {

// Only trusted bytes can spell a control token, so that no message can end its own turn or forge another.
class MarkedText {
 public:
  struct Range {
    size_t begin = 0;
    size_t end = 0;

    bool operator==(const Range&) const = default;
  };

  static MarkedText Trusted(std::string text);
  static MarkedText Plain(std::string text);

  void Append(const MarkedText& other);
  MarkedText Slice(size_t begin, size_t end) const;

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }

  // Whether all of these bytes are trusted.
  bool Trusts(size_t begin, size_t end) const;

  // In order, none empty, and no two adjacent.
  const std::vector<Range>& trusted() const { return trusted_; }

 private:
  std::vector<Range>::const_iterator FirstEndingAfter(size_t offset) const;

  std::string text_;
  std::vector<Range> trusted_;
};

}  // namespace caravan::text
