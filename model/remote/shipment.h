// Puts a node's share of a checkpoint on that node ahead of time, through a pair of pipes.
//
// The sender writes an order, as two lines. The node then downloads the ranges itself, or asks for those that it lacks
// with lines of `read FILE OFFSET BYTES`, which the sender answers with the bytes. It also writes `progress DONE
// TOTAL`.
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

namespace caravan {

struct Destination {
  std::vector<StageSpec> specs;  // of its workers
  std::string model;             // its own path to the checkpoint, if it has one
  std::string hf_home;           // if not its default
};

// The sender's side.
class Shipment {
 public:
  // The node downloads its share if the checkpoint's address() is remote, and is sent it otherwise.
  static StatusOr<Shipment> Of(const Checkpoint& checkpoint, const Destination& destination);

  // May hold the user's token.
  const std::string& order() const { return order_; }

  // Of the share, whether or not the node has some of it.
  int64_t share_bytes() const { return share_bytes_; }

  // Deals with one of the node's lines.
  Status Answer(const std::string& line, const std::function<Status(std::string_view bytes)>& write,
                const ProgressCallback& progress) const;

 private:
  std::string order_;
  int64_t share_bytes_ = 0;
  std::filesystem::path folder_;
  Manifest manifest_;  // empty if the node downloads
};

// The node's side, after which OpenShare needs no network for those specs. Sets the variables that the order has, so no
// other thread may be running.
Status ReceiveShipment(std::FILE* in, std::FILE* out);

}  // namespace caravan
