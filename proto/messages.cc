#include "proto/messages.h"

#include <utility>

#include "proto/cluster.pb.h"

namespace caravan {
namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;

// A list of pairs travels as two packed lists.
template <class Pair, class Second>
void Unzip(const std::vector<Pair>& pairs, RepeatedField<int32_t>* tokens, RepeatedField<Second>* seconds) {
  for (const auto& [token, second] : pairs) {
    tokens->Add(token);
    seconds->Add(second);
  }
}

template <class Pair, class Second>
Status Zip(const RepeatedField<int32_t>& tokens, const RepeatedField<Second>& seconds, std::vector<Pair>& pairs) {
  if (tokens.size() != seconds.size()) return Invalid("{} tokens come with {} values", tokens.size(), seconds.size());
  pairs.reserve(tokens.size());
  for (int i = 0; i < tokens.size(); ++i) pairs.push_back({tokens[i], seconds[i]});
  return OkStatus();
}

void Write(const Status& status, wire::Status* out) {
  out->set_code(static_cast<int>(status.code()));
  out->set_text(std::string(Message(status)));
}

Status Read(const wire::Status& in) { return {static_cast<StatusCode>(in.code()), in.text()}; }

void Write(const StageTimes& times, RepeatedField<int64_t>* out) {
  for (const auto time : times) out->Add(time.count());
}

StageTimes Read(const RepeatedField<int64_t>& in) { return StageTimes(in.begin(), in.end()); }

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

void Write(const SamplingParams& params, wire::Sampling* out) {
  out->set_temperature(params.temperature);
  out->set_top_k(params.top_k);
  out->set_top_p(params.top_p);
  out->set_min_p(params.min_p);
  out->set_repetition_penalty(params.repetition_penalty);
  out->set_presence_penalty(params.presence_penalty);
  out->set_frequency_penalty(params.frequency_penalty);
  Unzip(params.logit_bias, out->mutable_bias_tokens(), out->mutable_biases());
  out->set_seed(params.seed);
  if (params.top_logprobs) out->set_top_logprobs(*params.top_logprobs);
}

StatusOr<SamplingParams> Read(const wire::Sampling& in) {
  SamplingParams params{.temperature = in.temperature(),
                        .top_k = in.top_k(),
                        .top_p = in.top_p(),
                        .min_p = in.min_p(),
                        .repetition_penalty = in.repetition_penalty(),
                        .presence_penalty = in.presence_penalty(),
                        .frequency_penalty = in.frequency_penalty(),
                        .seed = in.seed()};
  RETURN_IF_ERROR(Zip(in.bias_tokens(), in.biases(), params.logit_bias));
  if (in.has_top_logprobs()) params.top_logprobs = in.top_logprobs();
  return params;
}

void Write(const Segment& segment, wire::Segment* out) {
  out->set_sequence(segment.sequence);
  out->set_slot(segment.slot);
  out->set_position(segment.position);
  out->set_bulk(segment.form == Form::kBulk);
  out->mutable_tokens()->Add(segment.tokens.begin(), segment.tokens.end());
  out->mutable_pages()->Add(segment.pages.begin(), segment.pages.end());
  out->mutable_targets()->Add(segment.targets.begin(), segment.targets.end());
  out->set_sample(segment.sample);
  Write(segment.sampling, out->mutable_sampling());
  Unzip(segment.seen, out->mutable_seen_tokens(), out->mutable_seen_counts());
}

StatusOr<Segment> Read(const wire::Segment& in) {
  Segment segment{.sequence = in.sequence(),
                  .slot = in.slot(),
                  .position = in.position(),
                  .form = in.bulk() ? Form::kBulk : Form::kStep,
                  .tokens = {in.tokens().begin(), in.tokens().end()},
                  .pages = {in.pages().begin(), in.pages().end()},
                  .targets = {in.targets().begin(), in.targets().end()},
                  .sample = in.sample()};
  ASSIGN_OR_RETURN(segment.sampling, Read(in.sampling()));
  RETURN_IF_ERROR(Zip(in.seen_tokens(), in.seen_counts(), segment.seen));
  return segment;
}

void Write(const ScoredToken& scored, wire::ScoredToken* out) {
  out->set_token(scored.token);
  out->set_logprob(scored.logprob);
  Unzip(scored.top, out->mutable_top_tokens(), out->mutable_top_logprobs());
}

StatusOr<ScoredToken> Read(const wire::ScoredToken& in) {
  ScoredToken scored{.token = in.token(), .logprob = in.logprob()};
  RETURN_IF_ERROR(Zip(in.top_tokens(), in.top_logprobs(), scored.top));
  return scored;
}

void Write(const SegmentResult& result, wire::SegmentResult* out) {
  Write(result.status, out->mutable_status());
  for (const ScoredToken& scored : result.scored) Write(scored, out->add_scored());
  for (const ScoredToken& sampled : result.sampled) Write(sampled, out->add_sampled());
}

StatusOr<SegmentResult> Read(const wire::SegmentResult& in);

template <class Wire, class Plain>
Status ReadEach(const RepeatedPtrField<Wire>& in, std::vector<Plain>& out) {
  out.reserve(in.size());
  for (const Wire& entry : in) {
    ASSIGN_OR_RETURN(out.emplace_back(), Read(entry));
  }
  return OkStatus();
}

StatusOr<SegmentResult> Read(const wire::SegmentResult& in) {
  SegmentResult result{.status = Read(in.status())};
  RETURN_IF_ERROR(ReadEach(in.scored(), result.scored));
  RETURN_IF_ERROR(ReadEach(in.sampled(), result.sampled));
  return result;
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
}

StatusOr<PeerMessage> Open(const wire::Hello& in) {
  Hello hello{.version = in.version(),
              .node = in.node(),
              .pid = in.pid(),
              .memory_bytes = in.memory_bytes(),
              .cores = in.cores()};
  if (in.has_index()) hello.index = in.index();
  ASSIGN_OR_RETURN(hello.address, ParseAddress(in.address()));
  return hello;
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
}

StatusOr<PeerMessage> Open(const wire::Heartbeat& in) {
  return Heartbeat{in.resident_bytes(),
                   in.loaded_bytes(),
                   in.steps(),
                   in.working(),
                   {in.expert_hits(), in.expert_misses(), in.expert_read_bytes()}};
}

void Enclose(const HeaderRequest& request, wire::Envelope& envelope) {
  envelope.mutable_header_request()->set_model(request.model);
  envelope.mutable_header_request()->mutable_names()->Add(request.names.begin(), request.names.end());
}

void Enclose(const HeaderReport& report, wire::Envelope& envelope) {
  Write(report.status, envelope.mutable_header_report()->mutable_status());
  Write(report.headers, envelope.mutable_header_report()->mutable_headers());
}

void Enclose(const LoadOrder& order, wire::Envelope& envelope) {
  wire::LoadOrder* out = envelope.mutable_load_order();
  out->set_name(order.name);
  out->set_model(order.model);
  out->set_fingerprint(order.fingerprint);
  out->set_layers_begin(order.spec.layers.begin);
  out->set_layers_end(order.spec.layers.end);
  out->set_precision(static_cast<uint32_t>(order.spec.precision));
  out->set_kv_type(static_cast<uint32_t>(order.spec.kv_type));
  out->set_device(static_cast<uint32_t>(order.spec.device));
  out->set_threads(order.spec.threads);
  out->set_pages(order.spec.pages);
  out->set_slots(order.spec.slots);
  out->set_step_tokens(order.spec.step_tokens);
  out->set_expert_cache_bytes(order.spec.expert_cache_bytes);
  out->set_dense_type(order.spec.dense_type);
  out->mutable_cpus()->Add(order.cpus.begin(), order.cpus.end());
  Write(order.headers, out->mutable_headers());
  out->set_gpu_index(order.spec.gpu.index);
  out->set_gpu_bytes(order.spec.gpu.bytes);
  out->set_gpu_expert_layers(order.spec.gpu.expert_layers);
}

template <class Enum>
StatusOr<Enum> ReadEnum(std::string_view name, uint32_t value, Enum last) {
  if (value > static_cast<uint32_t>(last)) return Invalid("{} {} is unknown", name, value);
  return static_cast<Enum>(value);
}

StatusOr<PeerMessage> Open(const wire::LoadOrder& in) {
  StageSpec spec{.layers = {in.layers_begin(), in.layers_end()},
                 .threads = in.threads(),
                 .pages = in.pages(),
                 .slots = in.slots(),
                 .step_tokens = in.step_tokens(),
                 .gpu = {in.gpu_index(), in.gpu_bytes(), in.gpu_expert_layers()},
                 .expert_cache_bytes = in.expert_cache_bytes(),
                 .dense_type = in.dense_type()};
  ASSIGN_OR_RETURN(spec.precision, ReadEnum("precision", in.precision(), Precision::kFloat));
  ASSIGN_OR_RETURN(spec.kv_type, ReadEnum("cache type", in.kv_type(), KvType::kFp8));
  ASSIGN_OR_RETURN(spec.device, ReadEnum("device", in.device(), DeviceKind::kCuda));
  if (spec.layers.begin < 0 || spec.layers.end <= spec.layers.begin || spec.threads < 1 || spec.pages < 1 ||
      spec.slots < 1 || spec.step_tokens < 1) {
    return Invalid("a stage needs layers, threads, pages, slots and room for a token");
  }
  return LoadOrder{in.name(),         in.model(), in.fingerprint(), spec, {in.cpus().begin(), in.cpus().end()},
                   Read(in.headers())};
}

void Enclose(const LinkOrder& order, wire::Envelope& envelope) {
  wire::LinkOrder* out = envelope.mutable_link_order();
  out->set_epoch(order.epoch);
  if (order.next) out->set_next(order.next->ToString());
}

StatusOr<PeerMessage> Open(const wire::LinkOrder& in) {
  LinkOrder order{.epoch = in.epoch()};
  if (in.has_next()) {
    ASSIGN_OR_RETURN(order.next, ParseAddress(in.next()));
  }
  return order;
}

void Enclose(const Transit& transit, wire::Envelope& envelope) {
  wire::Transit* out = envelope.mutable_transit();
  out->set_epoch(transit.step.epoch);
  out->set_id(transit.step.id);
  for (const Segment& segment : transit.step.segments) Write(segment, out->add_segments());
  Write(transit.status, out->mutable_status());
  Write(transit.busy, out->mutable_busy_nanoseconds());
}

StatusOr<PeerMessage> Open(const wire::Transit& in, std::vector<float> activations) {
  Transit transit{{in.epoch(), in.id()}, std::move(activations), Read(in.status()), Read(in.busy_nanoseconds())};
  RETURN_IF_ERROR(ReadEach(in.segments(), transit.step.segments));
  return transit;
}

void Enclose(const StepReport& report, wire::Envelope& envelope) {
  wire::StepReport* out = envelope.mutable_step_report();
  out->set_epoch(report.result.epoch);
  out->set_id(report.result.id);
  for (const SegmentResult& segment : report.result.segments) Write(segment, out->add_segments());
  Write(report.busy, out->mutable_busy_nanoseconds());
}

StatusOr<PeerMessage> Open(const wire::StepReport& in) {
  StepReport report{{in.epoch(), in.id()}, Read(in.busy_nanoseconds())};
  RETURN_IF_ERROR(ReadEach(in.segments(), report.result.segments));
  return report;
}

void Enclose(const LoadReport& report, wire::Envelope& envelope) {
  Write(report.status, envelope.mutable_load_report());
}

void Enclose(const LinkReport& report, wire::Envelope& envelope) {
  envelope.mutable_link_report()->set_epoch(report.epoch);
  Write(report.status, envelope.mutable_link_report()->mutable_status());
}

void Enclose(const Dismissal& dismissal, wire::Envelope& envelope) {
  Write(dismissal.status, envelope.mutable_dismissal());
}

}  // namespace

std::string_view ClusterVersion() { return CARAVAN_VERSION ", protocol 1"; }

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
      return HeaderReport{Read(in.header_report().status()), Read(in.header_report().headers())};
    case wire::Envelope::kLoadOrder:
      return Open(in.load_order());
    case wire::Envelope::kLoadReport:
      return LoadReport{Read(in.load_report())};
    case wire::Envelope::kLinkOrder:
      return Open(in.link_order());
    case wire::Envelope::kLinkReport:
      return LinkReport{in.link_report().epoch(), Read(in.link_report().status())};
    case wire::Envelope::kTransit:
      return Open(in.transit(), std::move(packet.activations));
    case wire::Envelope::kStepReport:
      return Open(in.step_report());
    case wire::Envelope::kDismissal:
      return Dismissal{Read(in.dismissal())};
    case wire::Envelope::KIND_NOT_SET:
      break;
  }
  return Invalid("a message is of an unknown kind");
}

}  // namespace caravan
