// A cluster before it has a plan: the port that workers dial, and the search for files that the coordinator lacks.
//
// A node needs only the shards that hold its own layers. Their headers stand in for them everywhere else.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "coordinator/config/cluster_config.h"
#include "model/checkpoint.h"
#include "proto/security/credentials.h"
#include "proto/transport/transport.h"

namespace caravan {

// Opens the checkpoint at `path`, with the headers of absent files read from the local nodes' own `model` paths.
StatusOr<Checkpoint> OpenWithLocalNodes(const ClusterConfig& config, const std::filesystem::path& path);

struct Reception {
  // Listens on `address`, and publishes the credentials for that port in `folder`.
  static StatusOr<Reception> Open(const Address& address, const Credentials& credentials,
                                  const std::filesystem::path& folder);

  // As OpenWithLocalNodes, and asks the workers of external nodes, as they dial, for the headers that are still absent.
  // While it waits it calls `check`, whose failure ends the wait. `known` are headers that were found in other ways.
  StatusOr<Checkpoint> OpenCheckpoint(const ClusterConfig& config, const std::filesystem::path& path,
                                      std::chrono::milliseconds patience,
                                      const std::function<Status()>& check = OkStatus,
                                      std::vector<FileHeader> known = {});

  std::unique_ptr<Transport> transport;
  SecretFile secret_file;  // removed while the port is still ours

  std::vector<Transport::Event> arrivals;  // the Hello of each worker that has dialled so far and is still there
  std::vector<FileHeader> headers;         // of every file, if a worker may lack some
};

}  // namespace caravan
