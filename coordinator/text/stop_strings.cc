#include "coordinator/text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace caravan::text {

size_t StopStrings::Matcher::Next(size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = fallback[length];
  return text[length] == byte ? length + 1 : 0;
}

StopStrings::StopStrings(const std::vector<std::string>& strings) {
  for (const std::string& text : strings) {
    if (text.empty()) continue;
    Matcher matcher{.text = text, .fallback = std::vector<size_t>(text.size())};
    for (size_t length = 2; length < text.size(); ++length) {
      matcher.fallback[length] = matcher.Next(matcher.fallback[length - 1], text[length - 1]);
    }
    matchers_.push_back(std::move(matcher));
  }
}

std::string StopStrings::Add(std::string_view text) {
  if (stopped()) return "";
  size_t partial = 0;
  for (const char byte : text) {
    held_ += byte;
    size_t whole = 0;
    for (Matcher& matcher : matchers_) {
      matcher.matched = matcher.Next(matcher.matched, byte);
      if (matcher.matched == matcher.text.size()) whole = std::max(whole, matcher.matched);
    }
    if (whole > 0) {
      met_ = held_.substr(held_.size() - whole);
      held_.resize(held_.size() - whole);
      return Finish();
    }
  }
  for (const Matcher& matcher : matchers_) partial = std::max(partial, matcher.matched);
  std::string clear = held_.substr(0, held_.size() - partial);
  held_.erase(0, clear.size());
  return clear;
}

std::string StopStrings::Finish() { return std::exchange(held_, {}); }

}  // namespace caravan::text
