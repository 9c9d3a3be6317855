#pragma once

namespace caravan {

// Between two workers, through the transport that a group's members use. The defaults are those of 10 Gb/s Ethernet.
struct LinkSpeed {
  double latency_seconds = 50e-6;  // of a small message, one way
  double bytes_per_second = 1.1e9;
};

}  // namespace caravan
