// Stages a node's share of a checkpoint on that node ahead of time, over a pair of pipes, for `caravan pull FILE`.
//
// The sender writes a request of two lines. The node then either downloads the ranges itself, or asks for those that it
// lacks with lines of `read FILE OFFSET BYTES`, which the sender answers with the bytes. The node reports its progress
// with lines of `progress DONE TOTAL`.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/progress.h"
#include "model/checkpoint.h"
#include "model/remote/staged.h"

namespace caravan::model {

struct Destination {
  std::vector<StageSpec> specs;  // the stages of the node's workers
  std::string model;             // the node's own path to the checkpoint, if it has one
  std::string hf_home;           // the node's HF_HOME; empty for its default
};

// The sender's side.
class ShareSender {
 public:
  // If the checkpoint's address() is remote, the node downloads its share itself. Otherwise the share is sent to it.
  static StatusOr<ShareSender> Of(const Checkpoint& checkpoint, const Destination& destination);

  // Returns the text to write to the node first. It may contain the user's hub token.
  const std::string& request() const { return request_; }

  // Returns the size of the share, including what the node already has.
  int64_t share_bytes() const { return share_bytes_; }

  // Handles one line from the node.
  Status HandleLine(const std::string& line, const std::function<Status(std::string_view bytes)>& write,
                    const ProgressCallback& progress) const;

 private:
  std::string request_;
  int64_t share_bytes_ = 0;
  std::filesystem::path folder_;
  Manifest manifest_;  // empty if the node downloads
};

// The node's side. Afterwards OpenShare needs no network for the destination's specs. It sets the environment variables
// that the request has, so no other thread may be running.
Status ReceiveShare(std::FILE* in, std::FILE* out);

}  // namespace caravan::model
