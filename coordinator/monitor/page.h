// The status and chat page, which is compiled into the program.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace caravan::monitor {

struct WebPage {
  std::string html;  // with styles and scripts inline; it has no data about the cluster, so it needs no key
  std::string content_type;
  std::vector<std::pair<std::string, std::string>> headers;  // to send with it, such as its Content-Security-Policy
};

// What GET / answers. The page calls /status and /v1/chat/completions, and asks for the key if they need one.
const WebPage& ClusterPage();

}  // namespace caravan::monitor
