// What the processes of a cluster say to each other.
//
//   worker ── Hello ──▶ coordinator      and from then on a Heartbeat, several times a second
//          ◀─ HeaderRequest              if the coordinator lacks some of the files; answered by a HeaderReport
//          ◀─ ProbeOrder                 if the plan depends on the speed of the links; answered by a ProbeReport
//          ◀─ LoadOrder                  answered by a LoadReport
//          ◀─ LinkOrder                  once every stage has loaded, and again in each new epoch; a LinkReport
//          ◀─ Transit                    to each member of the first stage, and from each leader to those of the next
//          ◀─ PackedMasks                to the leader of the last stage
//          ── StepReport ──▶             from that leader
//          ◀─ TallyRequest               when calibrating; answered by a TallyReport
//          ◀─ Unlink                     as soon as an epoch is over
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
#include "base/link_speed.h"
#include "base/stage_spec.h"
#include "base/status.h"
#include "proto/group.h"
#include "proto/mask_table.h"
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
  Address address;     // where the stage before it dials
  GroupAddress group;  // on the same host
};

struct Heartbeat {
  int64_t resident_bytes = 0;
  int64_t loaded_bytes = 0;
  int64_t steps = 0;     // that it has begun
  bool working = false;  // one of those two counts is due to rise
  ExpertCacheUse expert_cache;
  DiskUse disk;
  int64_t pipeline_bytes = 0;  // that it has sent to the next stage
  int64_t group_bytes = 0;     // and to the other members of its group
  int memory_peers = 0;        // of those, the ones with which it shares memory
  int network_peers = 0;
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
  std::vector<Address> next;     // the members of the next stage, for the leader of any but the last
  std::optional<Meeting> group;  // unless it serves its stage alone
};

// Ends the epoch, so that the worker waits no longer for a member of its group or for a mask.
struct Unlink {};

// Says that the next stage and the group have answered, or that the epoch cannot go on, then or later: kUnavailable if
// a link has failed, and kInternal if the worker's own part of a group's step has.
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
  std::vector<int> missed;  // as in StepResult, by the stages so far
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

// Tells a worker to exit: with success when the cluster stops, or with the reason why it is turned away.
struct Dismissal {
  Status status;
};

using PeerMessage =
    std::variant<Hello, Heartbeat, HeaderRequest, HeaderReport, ProbeOrder, ProbeReport, LoadOrder, LoadReport,
                 LinkOrder, Unlink, LinkReport, Transit, PackedMasks, StepReport, TallyRequest, TallyReport, Dismissal>;

// A message as it travels. Activations are moved in and out, never copied or serialized.
struct Packet {
  std::string envelope;
  std::vector<float> activations;
};

Packet Encode(PeerMessage message);

// Checks the message's own shape. What depends on a model or a plan is checked by Stage and by Scheduler.
StatusOr<PeerMessage> Decode(Packet packet);

}  // namespace caravan
