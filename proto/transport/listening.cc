#include "proto/transport/listening.h"

namespace caravan {

StatusOr<Descriptor> Listening::Open(Address& taken) const {
  ASSIGN_OR_RETURN(taken.host, ResolveHost(address.host));
  taken.port = address.port;
  StatusOr<Descriptor> listener = ListenOnNetwork(taken);
  while (absl::IsUnavailable(listener.status()) && taken.port < last_port) {
    ++taken.port;
    listener = ListenOnNetwork(taken);
  }
  if (absl::IsUnavailable(listener.status()) && last_port > address.port) {
    return Error(StatusCode::kUnavailable, "ports {}-{} of {} are all in use; allow two for each worker", address.port,
                 last_port, taken.host);
  }
  if (!advertised.empty()) taken.host = advertised;
  return listener;
}

}  // namespace caravan
