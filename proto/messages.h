// What the processes of a cluster say to each other.
//
//   worker ── Hello ──▶ coordinator      and from then on a Heartbeat, several times a second
//          ◀─ Relocation                 if the cluster file says where it is to listen; it moves and joins again
//          ◀─ HeaderRequest              if the coordinator lacks some of the files; answered by a HeaderReport
//          ◀─ ProbeOrder                 if the plan depends on the speed of the links; answered by a ProbeReport
//          ◀─ FetchOrder                 ahead of a change of plan; answered by a FetchReport
//          ◀─ LoadOrder or Release       each in place of the last; answered by a LoadReport
//          ◀─ LinkOrder                  once every stage has loaded, and again in each new epoch; a LinkReport
//          ◀─ Transit                    to each member of the first stage, and from each leader to those of the next
//          ◀─ PackedMasks                to the leader of the last stage
//          ── StepReport ──▶             from that leader
//          ── LoopTokens ──▶             while a step loops, which a LoopStop ends
//          ◀─ TallyRequest               when calibrating; answered by a TallyReport
//          ◀─ Unlink                     as soon as an epoch is over
//          ── Leave ──▶                  when it has been asked to stop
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

namespace caravan {

// Of the program and its protocol. All the processes of a cluster have the same.
std::string_view ClusterVersion();

inline constexpr std::chrono::milliseconds kHeartbeatPeriod{250};

// What a worker has loaded or is loading, from the LoadOrder that it was last given, by any coordinator.
struct Holding {
  uint64_t digest = 0;
  int index = 0;
  StageSpec spec;
};

// Of a worker of another version, only the first four fields are read, so those never change.
struct Hello {
  std::string version;
  std::string node;
  std::optional<int> index;  // among its node's workers, if it cares
  int pid = 0;
  int64_t memory_bytes = 0;
  int cores = 0;
  Address address;        // where the stage before it dials
  GroupAddress group;     // on the same host
  uint64_t instance = 0;  // tells this process from every other
  std::string machine;    // as WorkerOptions::machine
  std::string processor;  // the instruction set of its kernels
  std::optional<Holding> holding;
};

struct Relocation {
  std::string host;  // empty for the one that it has
  PortRange ports;   // likewise for any
};

struct Heartbeat {
  int64_t resident_bytes = 0;
  int64_t loaded_bytes = 0;
  int64_t steps = 0;     // that it has begun
  bool working = false;  // one of those two counts is due to change
  ExpertCacheUse expert_cache;
  DiskUse disk;
  int64_t pipeline_bytes = 0;  // that it has sent to the next stage
  int64_t group_bytes = 0;     // and to the other members of its group
  int memory_peers = 0;        // of those, the ones with which it shares memory
  int network_peers = 0;
  int64_t downloaded_bytes = 0;  // of its latest download
  int64_t download_bytes = 0;    // the whole of that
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
  std::vector<FileHeader> headers;  // of those that the worker has
};

// Has two workers measure the link between them.
struct ProbeOrder {
  Meeting pair;
};

struct ProbeReport {
  Status status;
  LinkSpeed speed;
};

// A worker that already holds the same keeps it, with its caches. Any other stage is released first.
struct LoadOrder {
  std::string name;  // the worker's, in the plan
  std::string model;
  uint64_t fingerprint = 0;  // of the coordinator's checkpoint
  StageSpec spec;
  std::vector<int> cpus;            // empty for any
  std::vector<FileHeader> headers;  // for the files that it may lack
  int index = 0;                    // among its node's workers, in the plan
  uint64_t digest = 0;              // DigestOf this order
  uint64_t ticket = 0;              // for the answer, which an order that was overtaken may never get
};

// The same for two orders that ask for the same. Never 0.
uint64_t DigestOf(const LoadOrder& order);

// Has a worker give up its stage.
struct Release {
  uint64_t ticket = 0;
};

struct LoadReport {
  Status status;  // after a failure it holds nothing
  uint64_t ticket = 0;
  uint64_t tenure = 0;  // differs each time that a stage is loaded, so while it is the same, the caches have survived
};

// Has a worker download and check what it would need for an order, while it goes on with whatever it does.
struct FetchOrder {
  LoadOrder order;
};

struct FetchReport {
  Status status;
  uint64_t ticket = 0;
};

// Which of a worker's links carry their values over NCCL, from one GPU's memory to another's.
struct NcclRoutes {
  bool in = false;
  bool group = false;
  bool out = false;
  int stage = 0;  // its place in the pipeline

  bool any() const { return in || group || out; }
};

// From a leader to each member of the next stage: where their communicator meets. It may outrun the LinkOrder.
struct NcclOffer {
  Epoch epoch = 0;
  std::string id;
};

// Begins an epoch. The worker drops the steps of any other.
struct LinkOrder {
  Epoch epoch = 0;
  std::vector<Address> next;     // the members of the next stage, for the leader of any but the last
  std::optional<Meeting> group;  // unless it serves its stage alone
  // The earlier members of its group that are on other nodes. It keeps an idle connection to each, which fails if they
  // are cut off from it: an exchange could not tell that from a slow member.
  std::vector<Address> watched;
  NcclRoutes nccl;
};

// Ends the epoch, so that the worker waits no longer for a member of its group or for a mask.
struct Unlink {};

// Says that the next stage and the group have answered, or that the epoch cannot go on, then or later: kUnavailable if
// a link has failed, and kInternal if the worker's own part of a group's step has.
struct LinkReport {
  Epoch epoch = 0;
  Status status;
  std::optional<Address> peer;  // at the other end of the link that failed, if that is known
};

// The time that each stage so far has spent computing a step.
using StageTimes = std::vector<std::chrono::nanoseconds>;

// A step on its way to a stage.
struct Transit {
  Step step;
  std::vector<float> activations;
  Status status;  // a step that failed passes the later stages untouched, so that results stay in order
  StageTimes busy;
  std::vector<int> missed;  // as in StepResult, by the stages so far
  int64_t nccl_floats = 0;  // the activations that come over NCCL instead
};

struct StepReport {
  StepResult result;
  StageTimes busy;
};

struct TallyRequest {
  Epoch epoch = 0;
  int first = 0;
};

struct TallyReport {
  Epoch epoch = 0;
  std::vector<std::string> pieces;  // a few megabytes of them, from the first that was asked for; none past the last
};

// Asks for a plan without the worker, and then for a Dismissal.
struct Leave {};

// Tells a worker to exit: with success when it is no longer needed, or with the reason why it is turned away.
struct Dismissal {
  Status status;
};

using PeerMessage =
    std::variant<Hello, Relocation, Heartbeat, HeaderRequest, HeaderReport, ProbeOrder, ProbeReport, FetchOrder,
                 FetchReport, LoadOrder, Release, LoadReport, LinkOrder, NcclOffer, Unlink, LinkReport, Transit,
                 PackedMasks, StepReport, LoopTokens, LoopStop, TallyRequest, TallyReport, Leave, Dismissal>;

// A message as it travels. Activations are moved in and out, never copied or serialized.
struct Packet {
  std::string envelope;
  std::vector<float> activations;
};

Packet Encode(PeerMessage message);

// Checks the message's own shape. What depends on a model or a plan is checked by Stage and by Scheduler.
StatusOr<PeerMessage> Decode(Packet packet);

}  // namespace caravan
