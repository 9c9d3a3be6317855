// The messages between the processes of a cluster. An order goes from the coordinator to a worker, and a report answers
// it.
//
//   worker ── Hello ──▶ coordinator      and from then on a Heartbeat, several times a second
//          ◀─ Relocation                 if the cluster file says where it is to listen; it moves and joins again
//          ◀─ HeaderRequest              if the coordinator lacks some of the files; answered by a HeaderReport
//          ◀─ ProbeOrder                 if the plan depends on the speed of the links; answered by a ProbeReport
//          ◀─ FetchOrder                 ahead of a change of plan; answered by a FetchReport
//          ◀─ LoadOrder or Release       each replaces the previous one; answered by a LoadReport
//          ◀─ LinkOrder                  once every stage has loaded, and in each new epoch; answered by a LinkReport
//          ◀─ StageInput                 to each member of the first stage, and from each leader to those of the next
//          ◀─ PackedMasks                to the leader of the last stage
//          ── StepReport ──▶             from that leader
//          ── LoopTokens ──▶             during a step's decode loop, which a LoopStop ends
//          ◀─ StatsRequest               when calibrating; answered by a StatsReport
//          ◀─ Unlink                     as soon as an epoch is over
//          ── Leave ──▶                  when the worker has received SIGTERM
//          ◀─ Dismissal
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/files/file_header.h"
#include "base/inference/device_use.h"
#include "base/inference/stage_spec.h"
#include "base/net/address.h"
#include "base/net/link_speed.h"
#include "base/status.h"
#include "proto/group.h"
#include "proto/mask_table.h"
#include "proto/step.h"

namespace caravan::proto {

// Returns the version of the program and its protocol, which all processes of a cluster must share.
std::string_view ClusterVersion();

inline constexpr std::chrono::milliseconds kHeartbeatPeriod{250};

// The stage that a worker has loaded or is loading. It comes from the worker's last LoadOrder, even if an earlier
// coordinator sent that.
struct LoadedStage {
  uint64_t digest = 0;
  int index = 0;
  StageSpec spec;
};

// A worker's first message. If the worker has another version, only the first four fields are read, so those must never
// change.
struct Hello {
  std::string version;
  std::string node;
  std::optional<int> index;  // the index among its node's workers that it asks for, if any
  int pid = 0;
  int64_t memory_bytes = 0;
  int cores = 0;
  Address address;        // where the previous stage connects
  GroupAddress group;     // on the same host as `address`
  uint64_t instance = 0;  // a random id that is unique to this process
  std::string machine;    // as WorkerOptions::machine
  std::string processor;  // the instruction set of its kernels
  std::optional<LoadedStage> loaded_stage;
};

// Tells a worker to listen on another host or other ports, and then to join again.
struct Relocation {
  std::string host;  // empty to keep the current host
  PortRange ports;   // IsAny() to keep the current ports
};

struct Heartbeat {
  int64_t resident_bytes = 0;
  int64_t loaded_bytes = 0;
  int64_t steps = 0;     // the number of steps started
  bool working = false;  // `loaded_bytes` or `steps` is expected to advance, so a standstill is a hang
  ExpertCacheUse expert_cache;
  DiskUse disk;
  int64_t pipeline_bytes = 0;  // bytes sent to the next stage
  int64_t group_bytes = 0;     // bytes sent to the other members of its group
  int memory_peers = 0;        // the members that it reaches through shared memory
  int network_peers = 0;
  int64_t downloaded_bytes = 0;  // the progress of the latest download
  int64_t download_bytes = 0;    // the total size of that download
  int64_t major_faults = 0;      // since its stage was loaded
  int64_t locked_bytes = 0;
  DeviceUse device;
};

struct HeaderRequest {
  std::string model;
  std::vector<std::string> names;
};

struct HeaderReport {
  Status status;
  std::vector<FileHeader> headers;  // only for the files that the worker has
};

// Asks two workers to measure the link between them.
struct ProbeOrder {
  Rendezvous pair;
};

struct ProbeReport {
  Status status;
  LinkSpeed speed;
};

// Tells a worker which stage to load. A worker that already has that stage keeps it, with its KV cache. Any other stage
// is unloaded first.
struct LoadOrder {
  std::string name;  // the worker's name in the plan
  std::string model;
  uint64_t fingerprint = 0;  // identifies the coordinator's checkpoint
  StageSpec spec;
  std::vector<int> cpus;            // the CPUs to pin the worker to; empty for any
  std::vector<FileHeader> headers;  // stand in for the weight files that the worker may lack
  int index = 0;                    // the worker's index within its node, in the plan
  uint64_t digest = 0;              // DigestOf(*this)
  uint64_t ticket = 0;              // echoed in the LoadReport; a superseded order may get none
};

// Hashes the fields that say what to load, so two orders for the same stage have the same digest. Never returns 0.
uint64_t DigestOf(const LoadOrder& order);

// Tells a worker to unload its stage.
struct Release {
  uint64_t ticket = 0;
};

struct LoadReport {
  Status status;  // after a failure the worker has no stage
  uint64_t ticket = 0;
  // A new random id for each load of a stage. While it stays the same, the stage's KV cache is intact.
  uint64_t load_id = 0;
};

// Tells a worker to download and verify the weights for a future LoadOrder, while it goes on serving.
struct FetchOrder {
  LoadOrder order;
};

struct FetchReport {
  Status status;
  uint64_t ticket = 0;
};

// Which of a worker's links use NCCL, GPU to GPU: from the previous stage, within its group, and to the next stage.
struct NcclRoutes {
  bool in = false;
  bool group = false;
  bool out = false;
  int stage = 0;  // the worker's index in the pipeline

  bool any() const { return in || group || out; }
};

// The ncclUniqueId of the communicator between two stages. The leader of a stage sends it to each member of the next,
// where it may arrive before the LinkOrder.
struct NcclUniqueId {
  Epoch epoch = 0;
  std::string id;
};

// Starts an epoch, and tells the worker whom to connect to. The worker drops the steps of any other epoch.
struct LinkOrder {
  Epoch epoch = 0;
  std::vector<Address> next;        // the next stage's members; only for a leader, and not on the last stage
  std::optional<Rendezvous> group;  // absent if the worker serves its stage alone
  // The lower-ranked members of its group that are on other nodes. The worker keeps an idle connection to each, whose
  // keep-alive detects a network partition. An all-reduce could not tell a partition from a slow member.
  std::vector<Address> watched;
  NcclRoutes nccl;
};

// Ends the epoch, so that the worker stops waiting for a member of its group or for a token mask.
struct Unlink {};

// Reports that the worker has connected to the next stage and to its group, or, at any time, that the epoch cannot go
// on. The status is kUnavailable if a link has failed, and kInternal if the worker's own part of a group's step has
// failed.
struct LinkReport {
  Epoch epoch = 0;
  Status status;
  std::optional<Address> peer;  // the other end of the failed link, if known
};

// The time that each stage so far has spent computing a step.
using BusyTimes = std::vector<std::chrono::nanoseconds>;

// A step with its input activations, as it is sent to a stage.
struct StageInput {
  Step step;
  std::vector<float> activations;
  Status status;  // a failed step still passes through the later stages, so that results stay in order
  BusyTimes busy;
  std::vector<int> missed;  // StepResult::missed, for the stages so far
  int64_t nccl_floats = 0;  // the number of activations that come over NCCL instead of in `activations`
};

struct StepReport {
  StepResult result;
  BusyTimes busy;
};

// Asks for the activation statistics of an importance matrix, starting at piece `first`.
struct StatsRequest {
  Epoch epoch = 0;
  int first = 0;
};

struct StatsReport {
  Epoch epoch = 0;
  std::vector<std::string> pieces;  // a few megabytes of pieces from `first` on; empty past the last
};

// Asks the coordinator to drain the worker: to move to a plan without it, and then to send it a Dismissal.
struct Leave {};

// Tells a worker to exit. The status is OK if it is no longer needed, and otherwise says why it was rejected.
struct Dismissal {
  Status status;
};

using PeerMessage =
    std::variant<Hello, Relocation, Heartbeat, HeaderRequest, HeaderReport, ProbeOrder, ProbeReport, FetchOrder,
                 FetchReport, LoadOrder, Release, LoadReport, LinkOrder, NcclUniqueId, Unlink, LinkReport, StageInput,
                 PackedMasks, StepReport, LoopTokens, LoopStop, StatsRequest, StatsReport, Leave, Dismissal>;

// An encoded message. Activations are moved in and out, and are never copied or serialized.
struct Packet {
  std::string envelope;
  std::vector<float> activations;
};

Packet Encode(PeerMessage message);

// Checks only that the message is well formed. Stage and Scheduler check what depends on the model or the plan.
StatusOr<PeerMessage> Decode(Packet packet);

}  // namespace caravan::proto
