// What the processes of a cluster say to each other.
//
//   worker ── Hello ──▶ coordinator      and from then on a Heartbeat, several times a second
//          ◀─ HeaderRequest              if the coordinator lacks some of the files; answered by a HeaderReport
//          ◀─ LoadOrder                  answered by a LoadReport
//          ◀─ LinkOrder                  once every stage has loaded, and again in each new epoch; a LinkReport
//          ◀─ Transit                    to the first stage, and from each stage to the next
//          ── StepReport ──▶             from the last stage
//          ◀─ Dismissal
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/address.h"
#include "base/file_header.h"
#include "base/stage_spec.h"
#include "base/status.h"
#include "proto/step.h"

namespace caravan {

// Of the program and its protocol. All the processes of a cluster have the same.
std::string_view ClusterVersion();

inline constexpr std::chrono::milliseconds kHeartbeatPeriod{250};

struct Hello {
  std::string version;
  std::string node;
  std::optional<int> index;  // among its node's workers, if it cares
  int pid = 0;
  int64_t memory_bytes = 0;
  int cores = 0;
  Address address;  // where the stage before it dials
};

struct Heartbeat {
  int64_t resident_bytes = 0;
  int64_t loaded_bytes = 0;
  int64_t steps = 0;     // that it has begun
  bool working = false;  // one of those two counts is due to rise
  ExpertCacheUse expert_cache;
};

struct HeaderRequest {
  std::string model;
  std::vector<std::string> names;
};

struct HeaderReport {
  Status status;
  std::vector<FileHeader> headers;  // of those that the worker has
};

struct LoadOrder {
  std::string name;  // the worker's, in the plan
  std::string model;
  uint64_t fingerprint = 0;  // of the coordinator's checkpoint
  StageSpec spec;
  std::vector<int> cpus;            // its share of those that the cluster file gives its node, if it gives any
  std::vector<FileHeader> headers;  // for the files that it may lack
};

struct LoadReport {
  Status status;
};

// Begins an epoch. The worker drops the steps of any other.
struct LinkOrder {
  Epoch epoch = 0;
  std::optional<Address> next;  // none for the last stage
};

// Says that the next stage has answered, or that the link to it failed, then or later.
struct LinkReport {
  Epoch epoch = 0;
  Status status;
};

// The time that each stage so far has spent computing a step.
using StageTimes = std::vector<std::chrono::nanoseconds>;

// A step on its way to a stage.
struct Transit {
  Step step;
  std::vector<float> activations;
  Status status;  // a step that failed passes the later stages untouched, so that results stay in order
  StageTimes busy;
};

struct StepReport {
  StepResult result;
  StageTimes busy;
};

// Tells a worker to exit: with success when the cluster stops, or with the reason why it is turned away.
struct Dismissal {
  Status status;
};

using PeerMessage = std::variant<Hello, Heartbeat, HeaderRequest, HeaderReport, LoadOrder, LoadReport, LinkOrder,
                                 LinkReport, Transit, StepReport, Dismissal>;

// A message as it travels. Activations are moved in and out, never copied or serialized.
struct Packet {
  std::string envelope;
  std::vector<float> activations;
};

Packet Encode(PeerMessage message);

// Checks the message's own shape. What depends on a model or a plan is checked by Stage and by Scheduler.
StatusOr<PeerMessage> Decode(Packet packet);

}  // namespace caravan
