// The coordinator's port before there is a plan, and the search through it for checkpoint files that this machine
// lacks.
//
// A node needs only the shards that have its own layers. For every other shard, the file's header is enough.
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

namespace caravan::coordinator {

// Opens the checkpoint at `path`, with the headers of absent files read from the local nodes' own `model` paths.
StatusOr<model::Checkpoint> OpenWithLocalNodes(const config::ClusterConfig& config, const std::filesystem::path& path);

struct ClusterListener {
  // Listens on `address`, and publishes the credentials for that port in `folder`.
  static StatusOr<ClusterListener> Open(const Address& address, const proto::Credentials& credentials,
                                        const std::filesystem::path& folder);

  // Works as OpenWithLocalNodes does, and also asks external workers, as they dial, for the headers that are still
  // missing. While it waits it calls `check`, whose failure ends the wait. `known` are headers found in other ways.
  StatusOr<model::Checkpoint> OpenCheckpoint(const config::ClusterConfig& config, const std::filesystem::path& path,
                                             std::chrono::milliseconds timeout,
                                             const std::function<Status()>& check = OkStatus,
                                             std::vector<FileHeader> known = {});

  std::unique_ptr<proto::Transport> transport;
  proto::SecretFile secret_file;  // follows `transport`, so that the file is removed while the port is still ours

  std::vector<proto::Transport::Event> hellos;  // the Hello of each worker that has dialled so far and is still there
  std::vector<FileHeader> headers;              // of every file, or empty if all workers have all files
};

}  // namespace caravan::coordinator
