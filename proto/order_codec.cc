#include <algorithm>
#include <functional>
#include <utility>

#include "proto/codec.h"

namespace caravan::proto::codec {
namespace {

using google::protobuf::RepeatedPtrField;

Status CheckRank(int member, int members) {
  if (member >= 0 && member < members && members <= kMaxGroupSize) return OkStatus();
  return Invalid("there is no member {} of a group of {}", member, members);
}

void Write(const Rendezvous& rendezvous, wire::Rendezvous* out) {
  out->set_number(rendezvous.number);
  out->set_member(rendezvous.member);
  for (const GroupAddress& address : rendezvous.members) {
    wire::Rendezvous::Member* entry = out->add_members();
    entry->set_network(address.network.ToString());
    entry->set_local(address.local);
  }
}

StatusOr<Rendezvous> Read(const wire::Rendezvous& in) {
  RETURN_IF_ERROR(CheckRank(in.member(), in.members_size()));
  Rendezvous rendezvous{in.number(), in.member()};
  for (const wire::Rendezvous::Member& entry : in.members()) {
    ASSIGN_OR_RETURN(Address network, ParseAddress(entry.network()));
    rendezvous.members.push_back({std::move(network), entry.local()});
  }
  return rendezvous;
}

void Write(const std::vector<Address>& addresses, RepeatedPtrField<std::string>* out) {
  for (const Address& address : addresses) out->Add(address.ToString());
}

StatusOr<std::vector<Address>> ReadMembers(const RepeatedPtrField<std::string>& in) {
  if (in.size() > kMaxGroupSize) return Invalid("a stage has {} members", in.size());
  std::vector<Address> addresses;
  for (const std::string& text : in) {
    ASSIGN_OR_RETURN(addresses.emplace_back(), ParseAddress(text));
  }
  return addresses;
}

// Writes the fields that say what to load, which are those that DigestOf hashes.
void WriteDigestedFields(const LoadOrder& order, wire::LoadOrder* out) {
  out->set_name(order.name);
  out->set_model(order.model);
  out->set_fingerprint(order.fingerprint);
  WriteSpec(order.spec, out->mutable_spec());
  out->mutable_cpus()->Add(order.cpus.begin(), order.cpus.end());
}

void Write(const LoadOrder& order, wire::LoadOrder* out) {
  WriteDigestedFields(order, out);
  WriteHeaders(order.headers, out->mutable_headers());
  out->set_index(order.index);
  out->set_digest(order.digest);
  out->set_ticket(order.ticket);
}

}  // namespace

void WriteHeaders(const std::vector<FileHeader>& headers, RepeatedPtrField<wire::FileHeader>* out) {
  for (const FileHeader& header : headers) {
    wire::FileHeader* entry = out->Add();
    entry->set_name(header.name);
    entry->set_size(header.size);
    entry->set_contents(header.bytes);
    entry->set_sample_hash(header.sample_hash);
  }
}

std::vector<FileHeader> ReadHeaders(const RepeatedPtrField<wire::FileHeader>& in) {
  std::vector<FileHeader> headers;
  for (const wire::FileHeader& entry : in)
    headers.push_back({entry.name(), entry.size(), entry.contents(), entry.sample_hash()});
  return headers;
}

void WriteSpec(const StageSpec& spec, wire::StageSpec* out) {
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
  out->set_shard_all(spec.share.shard_all);
  out->set_balance_shared_expert(spec.share.balance_shared_expert);
  if (spec.numa_node) out->set_numa_node(*spec.numa_node);
  out->set_disk_folder(spec.disk_cache.folder);
  out->set_disk_bytes(spec.disk_cache.bytes);
  out->set_calibrate(spec.calibrate);
  out->set_gpu_loop(spec.gpu_loop);
  out->set_nccl(spec.nccl);
  out->set_read_weights(spec.read_weights);
}

StatusOr<StageSpec> ReadSpec(const wire::StageSpec& in) {
  StageSpec spec{
      .layers = {in.layers_begin(), in.layers_end()},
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
      .share = {in.member(), {in.parts().begin(), in.parts().end()}, in.shard_all(), in.balance_shared_expert()},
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
  RETURN_IF_ERROR(CheckRank(spec.share.member, spec.share.size()));
  if (std::ranges::min(spec.share.parts) < 1) return Invalid("a member of a group has no part");
  if (spec.numa_node.value_or(0) < 0 || spec.disk_cache.bytes < 0 || spec.expert_cache_bytes < 0) {
    return Invalid("a stage's NUMA node or the size of one of its caches is negative");
  }
  return spec;
}

void ToWire(const LoadOrder& order, wire::Envelope& envelope) { Write(order, envelope.mutable_load_order()); }

void ToWire(const FetchOrder& fetch, wire::Envelope& envelope) { Write(fetch.order, envelope.mutable_fetch_order()); }

StatusOr<LoadOrder> ReadLoadOrder(const wire::LoadOrder& in) {
  ASSIGN_OR_RETURN(StageSpec spec, ReadSpec(in.spec()));
  return LoadOrder{.name = in.name(),
                   .model = in.model(),
                   .fingerprint = in.fingerprint(),
                   .spec = std::move(spec),
                   .cpus = {in.cpus().begin(), in.cpus().end()},
                   .headers = ReadHeaders(in.headers()),
                   .index = in.index(),
                   .digest = in.digest(),
                   .ticket = in.ticket()};
}

void ToWire(const LinkOrder& order, wire::Envelope& envelope) {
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

StatusOr<PeerMessage> FromWire(const wire::LinkOrder& in) {
  if (in.stage() < 0) return Invalid("there is no stage {}", in.stage());
  LinkOrder order{.epoch = in.epoch(), .nccl = {in.nccl_in(), in.nccl_group(), in.nccl_out(), in.stage()}};
  ASSIGN_OR_RETURN(order.next, ReadMembers(in.next()));
  ASSIGN_OR_RETURN(order.watched, ReadMembers(in.watched()));
  if (in.has_group()) {
    ASSIGN_OR_RETURN(order.group, Read(in.group()));
  }
  return order;
}

void ToWire(const ProbeOrder& order, wire::Envelope& envelope) { Write(order.pair, envelope.mutable_probe_order()); }

StatusOr<PeerMessage> FromWire(const wire::Rendezvous& in) {
  if (in.members_size() != 2) return Invalid("a link has two ends, not {}", in.members_size());
  ASSIGN_OR_RETURN(Rendezvous pair, Read(in));
  return ProbeOrder{std::move(pair)};
}

}  // namespace caravan::proto::codec

namespace caravan::proto {

uint64_t DigestOf(const LoadOrder& order) {
  wire::LoadOrder digested;
  codec::WriteDigestedFields(order, &digested);
  return std::hash<std::string>()(digested.SerializeAsString()) | 1;
}

}  // namespace caravan::proto
