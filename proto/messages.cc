#include "proto/messages.h"

#include <cmath>
#include <utility>

#include "proto/codec.h"

namespace caravan::proto {
namespace {

using codec::FromWire;
using codec::LoopTokensFromWire;
using codec::ReadHeaders;
using codec::ReadLoadOrder;
using codec::ReadSpec;
using codec::ReadStatus;
using codec::ToWire;
using codec::WriteHeaders;
using codec::WriteSpec;
using codec::WriteStatus;

void ToWire(const Hello& hello, wire::Envelope& envelope) {
  wire::Hello* out = envelope.mutable_hello();
  out->set_version(hello.version);
  out->set_node(hello.node);
  if (hello.index) out->set_index(*hello.index);
  out->set_pid(hello.pid);
  out->set_memory_bytes(hello.memory_bytes);
  out->set_cores(hello.cores);
  out->set_address(hello.address.ToString());
  out->set_group_port(hello.group.network.port);
  out->set_group_socket(hello.group.local);
  out->set_instance(hello.instance);
  out->set_machine(hello.machine);
  out->set_processor(hello.processor);
  if (!hello.loaded_stage) return;
  out->mutable_loaded_stage()->set_digest(hello.loaded_stage->digest);
  out->mutable_loaded_stage()->set_index(hello.loaded_stage->index);
  WriteSpec(hello.loaded_stage->spec, out->mutable_loaded_stage()->mutable_spec());
}

StatusOr<PeerMessage> FromWire(const wire::Hello& in) {
  Hello hello{.version = in.version(),
              .node = in.node(),
              .pid = in.pid(),
              .memory_bytes = in.memory_bytes(),
              .cores = in.cores()};
  if (in.has_index()) hello.index = in.index();
  if (hello.version != ClusterVersion()) return hello;
  ASSIGN_OR_RETURN(hello.address, ParseAddress(in.address()));
  if (!std::in_range<uint16_t>(in.group_port())) return Invalid("{} is not a port", in.group_port());
  hello.group = {{hello.address.host, in.group_port()}, in.group_socket()};
  hello.instance = in.instance();
  hello.machine = in.machine();
  hello.processor = in.processor();
  if (in.has_loaded_stage()) {
    ASSIGN_OR_RETURN(StageSpec spec, ReadSpec(in.loaded_stage().spec()));
    hello.loaded_stage = {in.loaded_stage().digest(), in.loaded_stage().index(), std::move(spec)};
  }
  return hello;
}

void ToWire(const Relocation& relocation, wire::Envelope& envelope) {
  wire::Relocation* out = envelope.mutable_relocation();
  out->set_host(relocation.host);
  out->set_first_port(relocation.ports.first);
  out->set_last_port(relocation.ports.last);
}

StatusOr<PeerMessage> FromWire(const wire::Relocation& in) {
  if (in.first_port() < 0 || in.last_port() < in.first_port() || !std::in_range<uint16_t>(in.last_port())) {
    return Invalid("{}-{} is not a range of ports", in.first_port(), in.last_port());
  }
  return Relocation{in.host(), {in.first_port(), in.last_port()}};
}

void ToWire(const Heartbeat& heartbeat, wire::Envelope& envelope) {
  wire::Heartbeat* out = envelope.mutable_heartbeat();
  out->set_resident_bytes(heartbeat.resident_bytes);
  out->set_loaded_bytes(heartbeat.loaded_bytes);
  out->set_steps(heartbeat.steps);
  out->set_working(heartbeat.working);
  out->set_expert_hits(heartbeat.expert_cache.hits);
  out->set_expert_misses(heartbeat.expert_cache.misses);
  out->set_expert_read_bytes(heartbeat.expert_cache.read_bytes);
  out->set_disk_held_bytes(heartbeat.disk.held_bytes);
  out->set_disk_read_bytes(heartbeat.disk.read_bytes);
  out->set_disk_written_bytes(heartbeat.disk.written_bytes);
  out->set_pipeline_bytes(heartbeat.pipeline_bytes);
  out->set_group_bytes(heartbeat.group_bytes);
  out->set_memory_peers(heartbeat.memory_peers);
  out->set_network_peers(heartbeat.network_peers);
  out->set_downloaded_bytes(heartbeat.downloaded_bytes);
  out->set_download_bytes(heartbeat.download_bytes);
  out->set_major_faults(heartbeat.major_faults);
  out->set_locked_bytes(heartbeat.locked_bytes);
  out->set_peak_gpu_bytes(heartbeat.device.peak_gpu_bytes);
  out->set_syncs(heartbeat.device.syncs);
  out->set_loops(heartbeat.device.loops);
  out->set_loop_tokens(heartbeat.device.loop_tokens);
  out->set_loop_syncs(heartbeat.device.loop_syncs);
}

StatusOr<PeerMessage> FromWire(const wire::Heartbeat& in) {
  if (in.downloaded_bytes() < 0 || in.download_bytes() < 0) return Invalid("a download's size is negative");
  return Heartbeat{in.resident_bytes(),
                   in.loaded_bytes(),
                   in.steps(),
                   in.working(),
                   {in.expert_hits(), in.expert_misses(), in.expert_read_bytes()},
                   {in.disk_held_bytes(), in.disk_read_bytes(), in.disk_written_bytes()},
                   in.pipeline_bytes(),
                   in.group_bytes(),
                   in.memory_peers(),
                   in.network_peers(),
                   in.downloaded_bytes(),
                   in.download_bytes(),
                   in.major_faults(),
                   in.locked_bytes(),
                   {in.peak_gpu_bytes(), in.syncs(), in.loops(), in.loop_tokens(), in.loop_syncs()}};
}

void ToWire(const HeaderRequest& request, wire::Envelope& envelope) {
  envelope.mutable_header_request()->set_model(request.model);
  envelope.mutable_header_request()->mutable_names()->Add(request.names.begin(), request.names.end());
}

void ToWire(const HeaderReport& report, wire::Envelope& envelope) {
  WriteStatus(report.status, envelope.mutable_header_report()->mutable_status());
  WriteHeaders(report.headers, envelope.mutable_header_report()->mutable_headers());
}

void ToWire(const ProbeReport& report, wire::Envelope& envelope) {
  wire::ProbeReport* out = envelope.mutable_probe_report();
  WriteStatus(report.status, out->mutable_status());
  out->set_latency_seconds(report.speed.latency_seconds);
  out->set_bytes_per_second(report.speed.bytes_per_second);
}

StatusOr<PeerMessage> FromWire(const wire::ProbeReport& in) {
  for (const double figure : {in.latency_seconds(), in.bytes_per_second()}) {
    if (!std::isfinite(figure) || figure <= 0) return Invalid("{} is no measure of a link", figure);
  }
  return ProbeReport{ReadStatus(in.status()), {in.latency_seconds(), in.bytes_per_second()}};
}

void ToWire(const Release& release, wire::Envelope& envelope) { envelope.set_release(release.ticket); }

void ToWire(const NcclUniqueId& unique_id, wire::Envelope& envelope) {
  envelope.mutable_nccl_unique_id()->set_epoch(unique_id.epoch);
  envelope.mutable_nccl_unique_id()->set_id(unique_id.id);
}

void ToWire(const Unlink& /*unlink*/, wire::Envelope& envelope) { envelope.set_unlink(true); }

void ToWire(const Leave& /*leave*/, wire::Envelope& envelope) { envelope.set_leave(true); }

void ToWire(const LoopStop& stop, wire::Envelope& envelope) {
  envelope.mutable_loop_stop()->set_epoch(stop.epoch);
  envelope.mutable_loop_stop()->set_id(stop.id);
}

void ToWire(const StatsRequest& request, wire::Envelope& envelope) {
  envelope.mutable_stats_request()->set_epoch(request.epoch);
  envelope.mutable_stats_request()->set_first(request.first);
}

void ToWire(const StatsReport& report, wire::Envelope& envelope) {
  envelope.mutable_stats_report()->set_epoch(report.epoch);
  envelope.mutable_stats_report()->mutable_pieces()->Add(report.pieces.begin(), report.pieces.end());
}

void ToWire(const LoadReport& report, wire::Envelope& envelope) {
  WriteStatus(report.status, envelope.mutable_load_report()->mutable_status());
  envelope.mutable_load_report()->set_ticket(report.ticket);
  envelope.mutable_load_report()->set_load_id(report.load_id);
}

void ToWire(const FetchReport& report, wire::Envelope& envelope) {
  WriteStatus(report.status, envelope.mutable_fetch_report()->mutable_status());
  envelope.mutable_fetch_report()->set_ticket(report.ticket);
}

void ToWire(const LinkReport& report, wire::Envelope& envelope) {
  envelope.mutable_link_report()->set_epoch(report.epoch);
  WriteStatus(report.status, envelope.mutable_link_report()->mutable_status());
  if (report.peer) envelope.mutable_link_report()->set_peer(report.peer->ToString());
}

StatusOr<PeerMessage> FromWire(const wire::LinkReport& in) {
  LinkReport report{in.epoch(), ReadStatus(in.status())};
  if (in.has_peer()) {
    ASSIGN_OR_RETURN(report.peer, ParseAddress(in.peer()));
  }
  return report;
}

void ToWire(const Dismissal& dismissal, wire::Envelope& envelope) {
  WriteStatus(dismissal.status, envelope.mutable_dismissal());
}

}  // namespace

std::string_view ClusterVersion() { return CARAVAN_VERSION ", protocol 4"; }

Packet Encode(PeerMessage message) {
  wire::Envelope envelope;
  std::visit([&](const auto& content) { ToWire(content, envelope); }, message);
  Packet packet{.envelope = envelope.SerializeAsString()};
  if (auto* input = std::get_if<StageInput>(&message)) packet.activations = std::move(input->activations);
  return packet;
}

StatusOr<PeerMessage> Decode(Packet packet) {
  wire::Envelope in;
  if (!in.ParseFromString(packet.envelope)) return Invalid("a message is damaged");
  switch (in.kind_case()) {
    case wire::Envelope::kHello:
      return FromWire(in.hello());
    case wire::Envelope::kHeartbeat:
      return FromWire(in.heartbeat());
    case wire::Envelope::kHeaderRequest:
      return HeaderRequest{in.header_request().model(),
                           {in.header_request().names().begin(), in.header_request().names().end()}};
    case wire::Envelope::kHeaderReport:
      return HeaderReport{ReadStatus(in.header_report().status()), ReadHeaders(in.header_report().headers())};
    case wire::Envelope::kLoadOrder:
      return ReadLoadOrder(in.load_order());
    case wire::Envelope::kFetchOrder: {
      ASSIGN_OR_RETURN(LoadOrder order, ReadLoadOrder(in.fetch_order()));
      return FetchOrder{std::move(order)};
    }
    case wire::Envelope::kFetchReport:
      return FetchReport{ReadStatus(in.fetch_report().status()), in.fetch_report().ticket()};
    case wire::Envelope::kRelease:
      return Release{in.release()};
    case wire::Envelope::kRelocation:
      return FromWire(in.relocation());
    case wire::Envelope::kNcclUniqueId:
      return NcclUniqueId{in.nccl_unique_id().epoch(), in.nccl_unique_id().id()};
    case wire::Envelope::kLeave:
      return Leave{};
    case wire::Envelope::kLoadReport:
      return LoadReport{ReadStatus(in.load_report().status()), in.load_report().ticket(), in.load_report().load_id()};
    case wire::Envelope::kLinkOrder:
      return FromWire(in.link_order());
    case wire::Envelope::kLinkReport:
      return FromWire(in.link_report());
    case wire::Envelope::kStageInput:
      return FromWire(in.stage_input(), std::move(packet.activations));
    case wire::Envelope::kStepReport:
      return FromWire(in.step_report());
    case wire::Envelope::kLoopTokens:
      return LoopTokensFromWire(in.loop_tokens());
    case wire::Envelope::kLoopStop:
      return LoopStop{in.loop_stop().epoch(), in.loop_stop().id()};
    case wire::Envelope::kPackedMasks:
      return FromWire(in.packed_masks());
    case wire::Envelope::kProbeOrder:
      return FromWire(in.probe_order());
    case wire::Envelope::kProbeReport:
      return FromWire(in.probe_report());
    case wire::Envelope::kUnlink:
      return Unlink{};
    case wire::Envelope::kStatsRequest:
      if (in.stats_request().first() < 0) return Invalid("there is no piece {}", in.stats_request().first());
      return StatsRequest{in.stats_request().epoch(), in.stats_request().first()};
    case wire::Envelope::kStatsReport:
      return StatsReport{in.stats_report().epoch(),
                         {in.stats_report().pieces().begin(), in.stats_report().pieces().end()}};
    case wire::Envelope::kDismissal:
      return Dismissal{ReadStatus(in.dismissal())};
    case wire::Envelope::KIND_NOT_SET:
      break;
  }
  return Invalid("a message is of an unknown kind");
}

}  // namespace caravan::proto
