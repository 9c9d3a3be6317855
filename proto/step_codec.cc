#include <algorithm>
#include <utility>

#include "proto/codec.h"

namespace caravan::proto::codec {
namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;

// A list of pairs is encoded as two packed lists.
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

void Write(const BusyTimes& times, RepeatedField<int64_t>* out) {
  for (const auto time : times) out->Add(time.count());
}

StatusOr<BusyTimes> Read(const RepeatedField<int64_t>& in) {
  constexpr std::chrono::nanoseconds kLongest = std::chrono::hours(24 * 365);
  for (const int64_t time : in) {
    if (time < 0 || time > kLongest.count()) return Invalid("a stage claims to have worked for {} ns", time);
  }
  return BusyTimes(in.begin(), in.end());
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
  out->set_report_logits(params.report_logits);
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
                        .seed = in.seed(),
                        .report_logits = in.report_logits()};
  RETURN_IF_ERROR(Zip(in.bias_tokens(), in.biases(), params.logit_bias));
  if (in.has_top_logprobs()) params.top_logprobs = in.top_logprobs();
  return params;
}

void Write(const Segment& segment, wire::Segment* out) {
  out->set_sequence(segment.sequence);
  out->set_slot(segment.slot);
  out->set_position(segment.position);
  out->set_prefill(segment.phase == Phase::kPrefill);
  out->mutable_tokens()->Add(segment.tokens.begin(), segment.tokens.end());
  out->mutable_pages()->Add(segment.pages.begin(), segment.pages.end());
  out->mutable_targets()->Add(segment.targets.begin(), segment.targets.end());
  out->set_sample(segment.sample);
  Write(segment.sampling, out->mutable_sampling());
  Unzip(segment.seen, out->mutable_seen_tokens(), out->mutable_seen_counts());
  out->set_drafts(segment.drafts);
  out->mutable_masked()->Add(segment.masked.begin(), segment.masked.end());
  out->set_loop(segment.loop);
  out->mutable_end_tokens()->Add(segment.end_tokens.begin(), segment.end_tokens.end());
}

StatusOr<Segment> Read(const wire::Segment& in) {
  Segment segment{.sequence = in.sequence(),
                  .slot = in.slot(),
                  .position = in.position(),
                  .phase = in.prefill() ? Phase::kPrefill : Phase::kDecode,
                  .tokens = {in.tokens().begin(), in.tokens().end()},
                  .pages = {in.pages().begin(), in.pages().end()},
                  .targets = {in.targets().begin(), in.targets().end()},
                  .sample = in.sample(),
                  .drafts = in.drafts(),
                  .masked = {in.masked().begin(), in.masked().end()},
                  .loop = in.loop(),
                  .end_tokens = {in.end_tokens().begin(), in.end_tokens().end()}};
  ASSIGN_OR_RETURN(segment.sampling, Read(in.sampling()));
  RETURN_IF_ERROR(Zip(in.seen_tokens(), in.seen_counts(), segment.seen));
  return segment;
}

void Write(const CacheOrder& order, wire::CacheOrder* out) {
  out->set_action(static_cast<uint32_t>(order.action));
  out->set_part(static_cast<uint32_t>(order.part));
  out->set_id(order.id);
  out->set_source(order.source);
  out->set_key(order.key.data(), order.key.size());
  out->set_stamp(order.stamp);
}

StatusOr<CacheOrder> Read(const wire::CacheOrder& in) {
  CacheOrder order{.id = in.id(), .source = in.source(), .stamp = in.stamp()};
  ASSIGN_OR_RETURN(order.action, ReadEnum("cache action", in.action(), CacheOrder::Action::kStore));
  ASSIGN_OR_RETURN(order.part, ReadEnum("cache part", in.part(), CacheOrder::Part::kSlot));
  if (in.key().size() != order.key.size()) return Invalid("a cache key has {} bytes", in.key().size());
  std::ranges::copy(in.key(), order.key.begin());
  return order;
}

void Write(const ScoredToken& scored, wire::ScoredToken* out) {
  out->set_token(scored.token);
  out->set_logprob(scored.logprob);
  Unzip(scored.top, out->mutable_top_tokens(), out->mutable_top_logprobs());
  out->mutable_logits()->Add(scored.logits.begin(), scored.logits.end());
}

StatusOr<ScoredToken> Read(const wire::ScoredToken& in) {
  ScoredToken scored{.token = in.token(), .logprob = in.logprob(), .logits = {in.logits().begin(), in.logits().end()}};
  RETURN_IF_ERROR(Zip(in.top_tokens(), in.top_logprobs(), scored.top));
  return scored;
}

void Write(const SegmentResult& result, wire::SegmentResult* out) {
  WriteStatus(result.status, out->mutable_status());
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
  SegmentResult result{.status = ReadStatus(in.status())};
  RETURN_IF_ERROR(ReadEach(in.scored(), result.scored));
  RETURN_IF_ERROR(ReadEach(in.sampled(), result.sampled));
  return result;
}

}  // namespace

void ToWire(const StageInput& input, wire::Envelope& envelope) {
  wire::StageInput* out = envelope.mutable_stage_input();
  out->set_epoch(input.step.epoch);
  out->set_id(input.step.id);
  for (const Segment& segment : input.step.segments) Write(segment, out->add_segments());
  for (const CacheOrder& order : input.step.orders) Write(order, out->add_orders());
  out->set_depth(input.step.depth);
  out->set_nccl_floats(input.nccl_floats);
  WriteStatus(input.status, out->mutable_status());
  Write(input.busy, out->mutable_busy_nanoseconds());
  out->mutable_missed()->Add(input.missed.begin(), input.missed.end());
}

StatusOr<PeerMessage> FromWire(const wire::StageInput& in, std::vector<float> activations) {
  if (in.depth() < 0) return Invalid("a step is for {} stages", in.depth());
  if (in.nccl_floats() < 0) return Invalid("a step has {} activations", in.nccl_floats());
  StageInput input{.step = {.epoch = in.epoch(), .id = in.id(), .depth = in.depth()},
                   .activations = std::move(activations),
                   .status = ReadStatus(in.status()),
                   .missed = {in.missed().begin(), in.missed().end()},
                   .nccl_floats = in.nccl_floats()};
  ASSIGN_OR_RETURN(input.busy, Read(in.busy_nanoseconds()));
  RETURN_IF_ERROR(ReadEach(in.segments(), input.step.segments));
  RETURN_IF_ERROR(ReadEach(in.orders(), input.step.orders));
  return input;
}

void ToWire(const StepReport& report, wire::Envelope& envelope) {
  wire::StepReport* out = envelope.mutable_step_report();
  out->set_epoch(report.result.epoch);
  out->set_id(report.result.id);
  for (const SegmentResult& segment : report.result.segments) Write(segment, out->add_segments());
  out->mutable_missed()->Add(report.result.missed.begin(), report.result.missed.end());
  WriteStatus(report.result.status, out->mutable_status());
  Write(report.busy, out->mutable_busy_nanoseconds());
}

StatusOr<PeerMessage> FromWire(const wire::StepReport& in) {
  StepReport report{{.epoch = in.epoch(),
                     .id = in.id(),
                     .missed = {in.missed().begin(), in.missed().end()},
                     .status = ReadStatus(in.status())}};
  ASSIGN_OR_RETURN(report.busy, Read(in.busy_nanoseconds()));
  RETURN_IF_ERROR(ReadEach(in.segments(), report.result.segments));
  return report;
}

void ToWire(const LoopTokens& tokens, wire::Envelope& envelope) {
  ToWire(StepReport{{tokens.epoch, tokens.id, {{.sampled = tokens.sampled}}}}, envelope);
  envelope.set_allocated_loop_tokens(envelope.release_step_report());
}

StatusOr<PeerMessage> LoopTokensFromWire(const wire::StepReport& in) {
  if (in.segments_size() != 1) return Invalid("a loop has one segment, not {}", in.segments_size());
  ASSIGN_OR_RETURN(PeerMessage report, FromWire(in));
  StepResult& result = std::get<StepReport>(report).result;
  return LoopTokens{result.epoch, result.id, std::move(result.segments.front().sampled)};
}

void ToWire(const PackedMasks& masks, wire::Envelope& envelope) {
  wire::PackedMasks* out = envelope.mutable_packed_masks();
  out->set_epoch(masks.epoch);
  out->set_id(masks.id);
  for (const auto& [index, mask] : masks.entries) {
    wire::PackedMasks::Entry* entry = out->add_entries();
    entry->set_index(index);
    if (mask) entry->mutable_words()->Add(mask->words.begin(), mask->words.end());
  }
}

StatusOr<PeerMessage> FromWire(const wire::PackedMasks& in) {
  PackedMasks masks{in.epoch(), in.id()};
  for (const wire::PackedMasks::Entry& entry : in.entries()) {
    TokenMask mask{{entry.words().begin(), entry.words().end()}};
    masks.entries.push_back(
        {entry.index(), mask.words.empty() ? nullptr : std::make_shared<TokenMask>(std::move(mask))});
  }
  return masks;
}

}  // namespace caravan::proto::codec
