// Where a client command finds a cluster.
#pragma once

#include <string>

namespace caravan::cli {

struct Endpoint {
  std::string url = "http://127.0.0.1:8080";
  std::string api_key;  // empty for a cluster without one
  std::string ca_file;  // for https, the PEM certificates to trust in place of the system's
};

}  // namespace caravan::cli
