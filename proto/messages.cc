#include "proto/messages.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "proto/codec.h"

namespace caravan {
namespace {

using codec::Enclose;
using codec::Open;
using codec::ReadEnum;
using codec::ReadStatus;
using codec::WriteStatus;
using google::protobuf::RepeatedPtrField;

void Write(const std::vector<FileHeader>& headers, RepeatedPtrField<wire::FileHeader>* out) {
  for (const FileHeader& header : headers) {
    wire::FileHeader* entry = out->Add();
    entry->set_name(header.name);
    entry->set_size(header.size);
    entry->set_contents(header.bytes);
    entry->set_sample_hash(header.sample_hash);
  }
}

std::vector<FileHeader> Read(const RepeatedPtrField<wire::FileHeader>& in) {
  std::vector<FileHeader> headers;
  for (const wire::FileHeader& entry : in)
    headers.push_back({entry.name(), entry.size(), entry.contents(), entry.sample_hash()});
  return headers;
}

void Write(const StageSpec& spec, wire::StageSpec* out) {
  out->set_layers_begin(spec.layers.begin);
  out->set_layers_end(spec.layers.end);
  out->set_precision(static_cast<uint32_t>(spec.precision));
  out->set_kv_type(static_cast<uint32_t>(spec.kv_type));
  out->set_device(static_cast<uint32_t>(spec.device));
  out->set_threads(spec.threads);
  out->set_pages(spec.pages);
  out->set_slots(spec.slots);
  out->set_step_tokens(spec.step_tokens);
  out->set_gpu_index(spec.gpu.index);
  out->set_gpu_bytes(spec.gpu.bytes);
  out->set_gpu_expert_layers(spec.gpu.expert_layers);
  out->set_expert_cache_bytes(spec.expert_cache_bytes);
  out->set_dense_type(spec.dense_type);
  out->set_member(spec.share.member);
  out->mutable_parts()->Add(spec.share.parts.begin(), spec.share.parts.end());
  out->set_divide_all(spec.share.divide_all);
  out->set_even_out(spec.share.even_out);
  if (spec.numa_node) out->set_numa_node(*spec.numa_node);
  out->set_disk_folder(spec.disk_cache.folder);
  out->set_disk_bytes(spec.disk_cache.bytes);
  out->set_calibrate(spec.calibrate);
  out->set_gpu_loop(spec.gpu_loop);
  out->set_nccl(spec.nccl);
  out->set_read_weights(spec.read_weights);
}

Status CheckPlace(int member, int members) {
  if (member >= 0 && member < members && members <= kMostMembers) return OkStatus();
  return Invalid("there is no member {} of a group of {}", member, members);
}

StatusOr<StageSpec> Read(const wire::StageSpec& in) {
  StageSpec spec{.layers = {in.layers_begin(), in.layers_end()},
                 .threads = in.threads(),
                 .pages = in.pages(),
                 .slots = in.slots(),
                 .step_tokens = in.step_tokens(),
                 .gpu = {in.gpu_index(), in.gpu_bytes(), in.gpu_expert_layers()},
                 .gpu_loop = in.gpu_loop(),
                 .nccl = in.nccl(),
                 .read_weights = in.read_weights(),
                 .expert_cache_bytes = in.expert_cache_bytes(),
                 .dense_type = in.dense_type(),
                 .share = {in.member(), {in.parts().begin(), in.parts().end()}, in.divide_all(), in.even_out()},
                 .disk_cache = {in.disk_folder(), in.disk_bytes()},
                 .calibrate = in.calibrate()};
  if (in.has_numa_node()) spec.numa_node = in.numa_node();
  ASSIGN_OR_RETURN(spec.precision, ReadEnum("precision", in.precision(), Precision::kFloat));
  ASSIGN_OR_RETURN(spec.kv_type, ReadEnum("cache type", in.kv_type(), KvType::kFp8));
  ASSIGN_OR_RETURN(spec.device, ReadEnum("device", in.device(), DeviceKind::kCuda));
  if (spec.layers.begin < 0 || spec.layers.end <= spec.layers.begin || spec.threads < 1 || spec.pages < 1 ||
      spec.slots < 1 || spec.step_tokens < 1) {
    return Invalid("a stage needs layers, threads, pages, slots and room for a token");
  }
  RETURN_IF_ERROR(CheckPlace(spec.share.member, spec.share.size()));
  if (std::ranges::min(spec.share.parts) < 1) return Invalid("a member of a group has no part");
  if (spec.numa_node.value_or(0) < 0 || spec.disk_cache.bytes < 0 || spec.expert_cache_bytes < 0) {
    return Invalid("a stage's NUMA node or the size of one of its caches is negative");
  }
  return spec;
}

void Write(const Meeting& meeting, wire::Meeting* out) {
  out->set_number(meeting.number);
  out->set_member(meeting.member);
  for (const GroupAddress& address : meeting.members) {
    wire::Meeting::Member* entry = out->add_members();
    entry->set_network(address.network.ToString());
    entry->set_local(address.local);
  }
}

StatusOr<Meeting> Read(const wire::Meeting& in) {
  RETURN_IF_ERROR(CheckPlace(in.member(), in.members_size()));
  Meeting meeting{in.number(), in.member()};
  for (const wire::Meeting::Member& entry : in.members()) {
    ASSIGN_OR_RETURN(Address network, ParseAddress(entry.network()));
    meeting.members.push_back({std::move(network), entry.local()});
  }
  return meeting;
}

void Write(const std::vector<Address>& addresses, RepeatedPtrField<std::string>* out) {
  for (const Address& address : addresses) out->Add(address.ToString());
}

StatusOr<std::vector<Address>> ReadMembers(const RepeatedPtrField<std::string>& in) {
  if (in.size() > kMostMembers) return Invalid("a stage has {} members", in.size());
  std::vector<Address> addresses;
  for (const std::string& text : in) {
    ASSIGN_OR_RETURN(addresses.emplace_back(), ParseAddress(text));
  }
  return addresses;
}

void Enclose(const Hello& hello, wire::Envelope& envelope) {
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
  if (!hello.holding) return;
  out->mutable_holding()->set_digest(hello.holding->digest);
  out->mutable_holding()->set_index(hello.holding->index);
  Write(hello.holding->spec, out->mutable_holding()->mutable_spec());
}

StatusOr<PeerMessage> Open(const wire::Hello& in) {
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
  if (in.has_holding()) {
    ASSIGN_OR_RETURN(StageSpec spec, Read(in.holding().spec()));
    hello.holding = {in.holding().digest(), in.holding().index(), std::move(spec)};
  }
  return hello;
}

void Enclose(const Relocation& relocation, wire::Envelope& envelope) {
  wire::Relocation* out = envelope.mutable_relocation();
  out->set_host(relocation.host);
  out->set_first_port(relocation.ports.first);
  out->set_last_port(relocation.ports.last);
}

StatusOr<PeerMessage> Open(const wire::Relocation& in) {
  if (in.first_port() < 0 || in.last_port() < in.first_port() || !std::in_range<uint16_t>(in.last_port())) {
    return Invalid("{}-{} is not a range of ports", in.first_port(), in.last_port());
  }
  return Relocation{in.host(), {in.first_port(), in.last_port()}};
}

void Enclose(const Heartbeat& heartbeat, wire::Envelope& envelope) {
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

StatusOr<PeerMessage> Open(const wire::Heartbeat& in) {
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

void Enclose(const HeaderRequest& request, wire::Envelope& envelope) {
  envelope.mutable_header_request()->set_model(request.model);
  envelope.mutable_header_request()->mutable_names()->Add(request.names.begin(), request.names.end());
}

void Enclose(const HeaderReport& report, wire::Envelope& envelope) {
  WriteStatus(report.status, envelope.mutable_header_report()->mutable_status());
  Write(report.headers, envelope.mutable_header_report()->mutable_headers());
}

void Enclose(const ProbeOrder& order, wire::Envelope& envelope) { Write(order.pair, envelope.mutable_probe_order()); }

StatusOr<PeerMessage> Open(const wire::Meeting& in) {
  if (in.members_size() != 2) return Invalid("a link has two ends, not {}", in.members_size());
  ASSIGN_OR_RETURN(Meeting pair, Read(in));
  return ProbeOrder{std::move(pair)};
}

void Enclose(const ProbeReport& report, wire::Envelope& envelope) {
  wire::ProbeReport* out = envelope.mutable_probe_report();
  WriteStatus(report.status, out->mutable_status());
  out->set_latency_seconds(report.speed.latency_seconds);
  out->set_bytes_per_second(report.speed.bytes_per_second);
}

StatusOr<PeerMessage> Open(const wire::ProbeReport& in) {
  for (const double figure : {in.latency_seconds(), in.bytes_per_second()}) {
    if (!std::isfinite(figure) || figure <= 0) return Invalid("{} is no measure of a link", figure);
  }
  return ProbeReport{ReadStatus(in.status()), {in.latency_seconds(), in.bytes_per_second()}};
}

// All that says what is to be held.
void WriteSubstance(const LoadOrder& order, wire::LoadOrder* out) {
  out->set_name(order.name);
  out->set_model(order.model);
  out->set_fingerprint(order.fingerprint);
  Write(order.spec, out->mutable_spec());
  out->mutable_cpus()->Add(order.cpus.begin(), order.cpus.end());
}

void Write(const LoadOrder& order, wire::LoadOrder* out) {
  WriteSubstance(order, out);
  Write(order.headers, out->mutable_headers());
  out->set_index(order.index);
  out->set_digest(order.digest);
  out->set_ticket(order.ticket);
}

void Enclose(const LoadOrder& order, wire::Envelope& envelope) { Write(order, envelope.mutable_load_order()); }

void Enclose(const FetchOrder& fetch, wire::Envelope& envelope) { Write(fetch.order, envelope.mutable_fetch_order()); }

void Enclose(const Release& release, wire::Envelope& envelope) { envelope.set_release(release.ticket); }

StatusOr<LoadOrder> Read(const wire::LoadOrder& in) {
  ASSIGN_OR_RETURN(StageSpec spec, Read(in.spec()));
  return LoadOrder{.name = in.name(),
                   .model = in.model(),
                   .fingerprint = in.fingerprint(),
                   .spec = std::move(spec),
                   .cpus = {in.cpus().begin(), in.cpus().end()},
                   .headers = Read(in.headers()),
                   .index = in.index(),
                   .digest = in.digest(),
                   .ticket = in.ticket()};
}

void Enclose(const LinkOrder& order, wire::Envelope& envelope) {
  wire::LinkOrder* out = envelope.mutable_link_order();
  out->set_epoch(order.epoch);
  Write(order.next, out->mutable_next());
  Write(order.watched, out->mutable_watched());
  out->set_nccl_in(order.nccl.in);
  out->set_nccl_group(order.nccl.group);
  out->set_nccl_out(order.nccl.out);
  out->set_stage(order.nccl.stage);
  if (order.group) Write(*order.group, out->mutable_group());
}

StatusOr<PeerMessage> Open(const wire::LinkOrder& in) {
  if (in.stage() < 0) return Invalid("there is no stage {}", in.stage());
  LinkOrder order{.epoch = in.epoch(), .nccl = {in.nccl_in(), in.nccl_group(), in.nccl_out(), in.stage()}};
  ASSIGN_OR_RETURN(order.next, ReadMembers(in.next()));
  ASSIGN_OR_RETURN(order.watched, ReadMembers(in.watched()));
  if (in.has_group()) {
    ASSIGN_OR_RETURN(order.group, Read(in.group()));
  }
  return order;
}

void Enclose(const NcclOffer& offer, wire::Envelope& envelope) {
  envelope.mutable_nccl_offer()->set_epoch(offer.epoch);
  envelope.mutable_nccl_offer()->set_id(offer.id);
}

void Enclose(const Unlink& /*unlink*/, wire::Envelope& envelope) { envelope.set_unlink(true); }

void Enclose(const Leave& /*leave*/, wire::Envelope& envelope) { envelope.set_leave(true); }

void Enclose(const LoopTokens& tokens, wire::Envelope& envelope) {
  Enclose(StepReport{{tokens.epoch, tokens.id, {{.sampled = tokens.sampled}}}}, envelope);
  envelope.set_allocated_loop_tokens(envelope.release_step_report());
}

StatusOr<PeerMessage> OpenLoopTokens(const wire::StepReport& in) {
  if (in.segments_size() != 1) return Invalid("a loop has one segment, not {}", in.segments_size());
  ASSIGN_OR_RETURN(PeerMessage report, Open(in));
  StepResult& result = std::get<StepReport>(report).result;
  return LoopTokens{result.epoch, result.id, std::move(result.segments.front().sampled)};
}

void Enclose(const LoopStop& stop, wire::Envelope& envelope) {
  envelope.mutable_loop_stop()->set_epoch(stop.epoch);
  envelope.mutable_loop_stop()->set_id(stop.id);
}

void Enclose(const TallyRequest& request, wire::Envelope& envelope) {
  envelope.mutable_tally_request()->set_epoch(request.epoch);
  envelope.mutable_tally_request()->set_first(request.first);
}

void Enclose(const TallyReport& report, wire::Envelope& envelope) {
  envelope.mutable_tally_report()->set_epoch(report.epoch);
  envelope.mutable_tally_report()->mutable_pieces()->Add(report.pieces.begin(), report.pieces.end());
}

void Enclose(const LoadReport& report, wire::Envelope& envelope) {
  WriteStatus(report.status, envelope.mutable_load_report()->mutable_status());
  envelope.mutable_load_report()->set_ticket(report.ticket);
  envelope.mutable_load_report()->set_tenure(report.tenure);
}

void Enclose(const FetchReport& report, wire::Envelope& envelope) {
  WriteStatus(report.status, envelope.mutable_fetch_report()->mutable_status());
  envelope.mutable_fetch_report()->set_ticket(report.ticket);
}

void Enclose(const LinkReport& report, wire::Envelope& envelope) {
  envelope.mutable_link_report()->set_epoch(report.epoch);
  WriteStatus(report.status, envelope.mutable_link_report()->mutable_status());
  if (report.peer) envelope.mutable_link_report()->set_peer(report.peer->ToString());
}

StatusOr<PeerMessage> Open(const wire::LinkReport& in) {
  LinkReport report{in.epoch(), ReadStatus(in.status())};
  if (in.has_peer()) {
    ASSIGN_OR_RETURN(report.peer, ParseAddress(in.peer()));
  }
  return report;
}

void Enclose(const Dismissal& dismissal, wire::Envelope& envelope) {
  WriteStatus(dismissal.status, envelope.mutable_dismissal());
}

}  // namespace

std::string_view ClusterVersion() { return CARAVAN_VERSION ", protocol 3"; }

uint64_t DigestOf(const LoadOrder& order) {
  wire::LoadOrder substance;
  WriteSubstance(order, &substance);
  return std::hash<std::string>()(substance.SerializeAsString()) | 1;
}

Packet Encode(PeerMessage message) {
  wire::Envelope envelope;
  std::visit([&](const auto& content) { Enclose(content, envelope); }, message);
  Packet packet{.envelope = envelope.SerializeAsString()};
  if (auto* transit = std::get_if<Transit>(&message)) packet.activations = std::move(transit->activations);
  return packet;
}

StatusOr<PeerMessage> Decode(Packet packet) {
  wire::Envelope in;
  if (!in.ParseFromString(packet.envelope)) return Invalid("a message is damaged");
  switch (in.kind_case()) {
    case wire::Envelope::kHello:
      return Open(in.hello());
    case wire::Envelope::kHeartbeat:
      return Open(in.heartbeat());
    case wire::Envelope::kHeaderRequest:
      return HeaderRequest{in.header_request().model(),
                           {in.header_request().names().begin(), in.header_request().names().end()}};
    case wire::Envelope::kHeaderReport:
      return HeaderReport{ReadStatus(in.header_report().status()), Read(in.header_report().headers())};
    case wire::Envelope::kLoadOrder:
      return Read(in.load_order());
    case wire::Envelope::kFetchOrder: {
      ASSIGN_OR_RETURN(LoadOrder order, Read(in.fetch_order()));
      return FetchOrder{std::move(order)};
    }
    case wire::Envelope::kFetchReport:
      return FetchReport{ReadStatus(in.fetch_report().status()), in.fetch_report().ticket()};
    case wire::Envelope::kRelease:
      return Release{in.release()};
    case wire::Envelope::kRelocation:
      return Open(in.relocation());
    case wire::Envelope::kNcclOffer:
      return NcclOffer{in.nccl_offer().epoch(), in.nccl_offer().id()};
    case wire::Envelope::kLeave:
      return Leave{};
    case wire::Envelope::kLoadReport:
      return LoadReport{ReadStatus(in.load_report().status()), in.load_report().ticket(), in.load_report().tenure()};
    case wire::Envelope::kLinkOrder:
      return Open(in.link_order());
    case wire::Envelope::kLinkReport:
      return Open(in.link_report());
    case wire::Envelope::kTransit:
      return Open(in.transit(), std::move(packet.activations));
    case wire::Envelope::kStepReport:
      return Open(in.step_report());
    case wire::Envelope::kLoopTokens:
      return OpenLoopTokens(in.loop_tokens());
    case wire::Envelope::kLoopStop:
      return LoopStop{in.loop_stop().epoch(), in.loop_stop().id()};
    case wire::Envelope::kPackedMasks:
      return Open(in.packed_masks());
    case wire::Envelope::kProbeOrder:
      return Open(in.probe_order());
    case wire::Envelope::kProbeReport:
      return Open(in.probe_report());
    case wire::Envelope::kUnlink:
      return Unlink{};
    case wire::Envelope::kTallyRequest:
      if (in.tally_request().first() < 0) return Invalid("there is no piece {}", in.tally_request().first());
      return TallyRequest{in.tally_request().epoch(), in.tally_request().first()};
    case wire::Envelope::kTallyReport:
      return TallyReport{in.tally_report().epoch(),
                         {in.tally_report().pieces().begin(), in.tally_report().pieces().end()}};
    case wire::Envelope::kDismissal:
      return Dismissal{ReadStatus(in.dismissal())};
    case wire::Envelope::KIND_NOT_SET:
      break;
  }
  return Invalid("a message is of an unknown kind");
}

}  // namespace caravan
