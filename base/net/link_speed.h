#pragma once

namespace caravan {

// The speed of the link between two members of a group. The defaults are those of 10 Gb/s Ethernet.
struct LinkSpeed {
  double latency_seconds = 50e-6;  // one way, for a small message
  double bytes_per_second = 1.1e9;
};

}  // namespace caravan
