// Makes URLs safe to show in messages.
#pragma once

#include <string>
#include <string_view>

namespace caravan::model {

// Removes the user name and password, and the query, which may hold a signature.
inline std::string Redacted(std::string_view address) {
  std::string text(address.substr(0, address.find('?')));
  const size_t scheme_end = text.find("://");
  if (scheme_end == std::string::npos || text.starts_with("hf://")) return text;
  const size_t host = scheme_end + 3, at = text.rfind('@', text.find('/', host));
  if (at != std::string::npos && at >= host) text.erase(host, at + 1 - host);
  return text;
}

}  // namespace caravan::model
