// A peer's messages, decoded, and a step among them checked and sampled as the last stage does. A line of dashes
// divides an input into envelopes.

#include <absl/strings/str_split.h>

#include <algorithm>

#include "kernels/cpu/sampler.h"
#include "proto/transport/packet_assembler.h"
#include "tests/fuzz/target.h"
#include "tests/support/status.h"
#include "worker/step/step_layout.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace proto;
using namespace worker;

constexpr const char* kDivider = "\n--\n";
constexpr int kVocabulary = 70;

const Model kModel = {.vocabulary = kVocabulary, .context = 256, .layers = std::vector<Layer>(1)};
const StageSpec kSpec = {
    .layers = {0, 1}, .device = DeviceKind::kCuda, .pages = 4, .slots = 2, .step_tokens = 16, .gpu_loop = true};

// The packet that comes of sending `envelope` in pieces of a size that it chooses.
Packet InPieces(const std::string& envelope) {
  const PacketLengths lengths = {envelope.size(), 0};
  const std::string bytes = std::string(reinterpret_cast<const char*>(&lengths), sizeof lengths) + envelope;
  const size_t piece = 1 + std::hash<std::string>()(envelope) % bytes.size();
  PacketAssembler assembler;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    EXPECT_OK(assembler.Add(std::as_bytes(std::span(bytes).subspan(at, std::min(piece, bytes.size() - at)))));
  }
  return assembler.Take().value();
}

// What the kernels index with.
void CheckRows(const StepLayout& layout) {
  const auto within = [](int64_t limit) { return testing::AllOf(testing::Ge(0), testing::Lt(limit)); };
  EXPECT_LE(std::ssize(layout.tokens), kSpec.step_tokens);
  EXPECT_THAT(layout.tokens, testing::Each(within(kVocabulary)));
  EXPECT_THAT(layout.output_rows, testing::Each(within(std::ssize(layout.tokens))));
  for (const auto& [slot, position, count, pages] : layout.sequences) {
    EXPECT_THAT(slot, within(kSpec.slots));
    EXPECT_THAT(position, within(std::ssize(pages) * kPageTokens - count + 1));
    for (const PageId page : pages) EXPECT_THAT(page, within(kSpec.pages));
  }
}

Status Run(const Step& step, const StepMasks& masks) {
  ASSIGN_OR_RETURN(StepLayout layout, StepLayout::Of(step, kModel, kSpec));
  CheckRows(layout);
  RETURN_IF_ERROR(layout.ApplyMasks(masks));
  for (const Draw& draw : layout.draws) {
    std::vector<float> logits(kVocabulary);
    for (int token = 0; token < kVocabulary; ++token) logits[token] = static_cast<float>(token % 13 - 6);
    ASSIGN_OR_RETURN(const ScoredToken drawn, SampleRow(logits, draw));
    EXPECT_TRUE(drawn.token >= 0 && drawn.token < kVocabulary) << drawn.token;
  }
  return OkStatus();
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const SamplingParams sampling = {.temperature = 0.7F,
                                   .top_k = 20,
                                   .top_p = 0.9F,
                                   .min_p = 0.01F,
                                   .repetition_penalty = 1.1F,
                                   .presence_penalty = 0.5F,
                                   .frequency_penalty = 0.5F,
                                   .logit_bias = {{3, 2}},
                                   .top_logprobs = 3};
  const Segment prompt = {
      .sequence = 1, .slot = 1, .position = 62, .tokens = {1, 2, 3}, .pages = {0, 1}, .targets = {2}};
  const Segment plain = {.phase = Phase::kDecode, .tokens = {4}, .pages = {2}, .sample = true, .sampling = sampling};
  Segment drafted = plain, looping = plain;
  drafted.tokens = {4, 5, 6};
  drafted.seen = {{4, 1}};
  drafted.drafts = 2;
  drafted.masked = {0, 2};
  looping.loop = 8;
  looping.end_tokens = {9};
  const auto mask = std::make_shared<const TokenMask>(TokenMask{{0, 6, 1}});
  const ScoredToken scored = {5, -1, {{5, -1}}, {0.5F}};
  const BusyTimes busy = {std::chrono::seconds(1)};
  const Address address = {"127.0.0.1", 7400};
  const Rendezvous rendezvous = {1, 1, {{address, "a"}, {address}}};
  const LoadOrder order = {.name = "a", .model = "b", .spec = kSpec, .cpus = {0}, .headers = {{"c", 1, "d"}}};

  const std::vector<PeerMessage> messages = {
      StageInput{.step = {1, 2, {prompt, plain}, {{.id = 1, .source = 2}}}, .busy = busy, .missed = {0}},
      StageInput{.step = {1, 2, {looping}}},
      StepReport{{1, 2, {{OkStatus(), {scored}, {scored}}, {Invalid("no")}}, {0}}, busy},
      LoopTokens{1, 2, {scored}},
      Hello{.version = std::string(ClusterVersion()),
            .node = "a",
            .address = address,
            .group = {address},
            .loaded_stage = LoadedStage{1, 0, kSpec}},
      Heartbeat{1, 2, 3},
      order,
      LinkOrder{1, {address}, rendezvous, {address}},
      StatsReport{1, {"a"}},
  };
  std::vector<std::string> seeds = {Encode(MaskTable().Pack({1, 2, {mask, mask}})).envelope + kDivider +
                                    Encode(StageInput{{1, 2, {prompt, drafted}}}).envelope};
  for (const PeerMessage& message : messages) seeds.push_back(Encode(message).envelope);
  return seeds;
}

bool Fuzz(std::string_view input) {
  MaskTable table;
  StatusOr<StepMasks> masks = StepMasks();
  const std::vector<std::string> envelopes = absl::StrSplit(std::string(input), kDivider);
  for (const std::string& envelope : envelopes) {
    const StatusOr<PeerMessage> message = Decode({envelope});
    if (!message.ok()) return false;
    const std::string encoded = Encode(*message).envelope;
    EXPECT_EQ(Encode(Must(Decode(InPieces(encoded)))).envelope, encoded);

    if (const auto* packed = std::get_if<PackedMasks>(&*message)) masks = table.Unpack(*packed);
    const auto* stage_input = std::get_if<StageInput>(&*message);
    if (!masks.ok() || (stage_input != nullptr && !Run(stage_input->step, *masks).ok())) return false;
  }
  return true;
}

}  // namespace caravan::test
