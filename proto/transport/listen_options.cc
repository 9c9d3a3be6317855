#include "proto/transport/listen_options.h"

namespace caravan::proto {

StatusOr<Descriptor> ListenOptions::Open(Address& advertised_address) const {
  ASSIGN_OR_RETURN(advertised_address.host, ResolveHost(address.host));
  advertised_address.port = address.port;
  StatusOr<Descriptor> listener = ListenOnNetwork(advertised_address);
  while (absl::IsUnavailable(listener.status()) && advertised_address.port < last_port) {
    ++advertised_address.port;
    listener = ListenOnNetwork(advertised_address);
  }
  if (absl::IsUnavailable(listener.status()) && last_port > address.port) {
    return Error(StatusCode::kUnavailable, "ports {}-{} of {} are all in use; allow two for each worker", address.port,
                 last_port, advertised_address.host);
  }
  if (!advertised.empty()) advertised_address.host = advertised;
  return listener;
}

}  // namespace caravan::proto
