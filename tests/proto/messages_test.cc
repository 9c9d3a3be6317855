#include "proto/messages.h"

#include <gtest/gtest.h>

#include <random>

#include "proto/packet_assembler.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using std::chrono::nanoseconds;
using test::FailsWith;
using test::Must;

template <class Kind>
Kind RoundTrip(const Kind& message) {
  return std::get<Kind>(Must(Decode(Encode(message))));
}

Transit FullTransit() {
  const SamplingParams sampling{0.5F, 3, 0.25F, 0.125F, 1.5F, 2, 3, {{4, -5}}, ~uint64_t{0}, 0};
  return {{3, 4, {{5, 6, 7, Form::kStep, {8, 9}, {10}, {11}, true, sampling, {{12, 13}}}, {}}},
          {1.5F, -2},
          Invalid("not UTF-8: \xff"),
          {nanoseconds(14)}};
}

TEST(Messages, ATransitKeepsEveryField) {
  const Transit got = RoundTrip(FullTransit());
  EXPECT_EQ(std::tie(got.step.epoch, got.step.id, got.status), std::tuple(3, 4, FullTransit().status));
  EXPECT_EQ(got.activations, FullTransit().activations);
  EXPECT_EQ(got.busy, StageTimes{nanoseconds(14)});
  ASSERT_EQ(got.step.segments.size(), 2);
  const Segment& s = got.step.segments[0];
  EXPECT_EQ(std::tie(s.sequence, s.slot, s.position, s.form, s.sample), std::tuple(5, 6, 7, Form::kStep, true));
  EXPECT_EQ(std::tie(s.tokens, s.pages, s.targets), std::tuple(std::vector{8, 9}, std::vector{10}, std::vector{11}));
  EXPECT_EQ(std::tie(s.seen.at(0).token, s.seen.at(0).output_count), std::tuple(12, 13));
  const SamplingParams& p = s.sampling;
  EXPECT_EQ(std::tie(p.temperature, p.top_k, p.top_p, p.min_p), std::tuple(0.5F, 3, 0.25F, 0.125F));
  EXPECT_EQ(std::tie(p.repetition_penalty, p.presence_penalty, p.frequency_penalty), std::tuple(1.5F, 2.0F, 3.0F));
  EXPECT_EQ(std::tie(p.logit_bias.at(0).token, p.logit_bias.at(0).bias, p.seed), std::tuple(4, -5.0F, ~uint64_t{0}));
  EXPECT_EQ(p.top_logprobs, 0);
  EXPECT_EQ(got.step.segments[1].form, Form::kBulk);
  EXPECT_FALSE(got.step.segments[1].sampling.top_logprobs);
}

TEST(Messages, AStepReportKeepsEveryField) {
  const SegmentResult segment{Invalid("wrong"), {{1, -2, {{3, -4}}}}, {{5, -6}}};
  const StepReport got = RoundTrip(StepReport{{7, 8, {segment}}, {nanoseconds(9)}});
  EXPECT_EQ(std::tie(got.result.epoch, got.result.id, got.busy), std::tuple(7, 8, StageTimes{nanoseconds(9)}));
  const SegmentResult& result = got.result.segments.at(0);
  EXPECT_EQ(result.status, segment.status);
  EXPECT_TRUE(result.scored == segment.scored && result.sampled == segment.sampled);
}

TEST(Messages, ALoadOrderKeepsEveryFieldAndIsChecked) {
  LoadOrder order{"a", "b", 1, {{2, 3}, Precision::kFloat, KvType::kBf16, DeviceKind::kCuda, 4, 5, 6, 7}};
  const LoadOrder got = RoundTrip(order);
  const StageSpec& s = got.spec;
  EXPECT_EQ(std::tie(got.name, got.model, got.fingerprint), std::tie(order.name, order.model, order.fingerprint));
  EXPECT_EQ(std::tie(s.precision, s.kv_type, s.device),
            std::tuple(Precision::kFloat, KvType::kBf16, DeviceKind::kCuda));
  EXPECT_EQ(std::tie(s.layers.begin, s.layers.end, s.threads, s.pages, s.slots, s.step_tokens),
            std::tuple(2, 3, 4, 5, 6, 7));
  order.spec.pages = -1;
  EXPECT_THAT(Decode(Encode(order)), FailsWith("pages"));
}

TEST(Messages, ADamagedEnvelopeIsRefusedOrReadsAsAnotherMessage) {
  EXPECT_THAT(Decode({}), FailsWith("unknown kind"));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Packet packet = Encode(FullTransit());
    packet.envelope[random() % packet.envelope.size()] = static_cast<char>(random());
    const StatusOr<PeerMessage> message = Decode(packet);
    refused += message.ok() ? 0 : 1;
    if (message.ok()) {
      EXPECT_OK(Decode(Encode(*message)));
    }
  }
  EXPECT_GT(refused, 0);
}

std::vector<std::byte> WireBytes(const PacketLengths& lengths, const Packet& packet) {
  std::vector<std::byte> bytes;
  for (const std::span<const std::byte> part :
       {std::as_bytes(std::span(&lengths, 1)), std::as_bytes(std::span(packet.envelope)),
        std::as_bytes(std::span(packet.activations))}) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  return bytes;
}

TEST(PacketAssembler, TakesBytesHoweverTheyAreCut) {
  PacketAssembler assembler;
  for (const Packet& sent : {Packet{"hello", {1, 2, 3}}, Packet{}, Packet{"", {4}}}) {
    const std::vector<std::byte> bytes = WireBytes({sent.envelope.size(), sent.activations.size()}, sent);
    for (size_t cut = 1; cut <= bytes.size(); ++cut) {
      for (size_t begin = 0; begin < bytes.size(); begin += cut) {
        ASSERT_FALSE(assembler.Take());
        ASSERT_OK(assembler.Add(std::span(bytes).subspan(begin, std::min(cut, bytes.size() - begin))));
      }
      const Packet got = assembler.Take().value_or(Packet{"missing"});
      EXPECT_EQ(std::tie(got.envelope, got.activations), std::tie(sent.envelope, sent.activations));
    }
  }
}

TEST(PacketAssembler, RefusesFalseLengths) {
  EXPECT_THAT(PacketAssembler().Add(WireBytes({~uint64_t{0}, 0}, {})), FailsWith("claims"));
  EXPECT_THAT(PacketAssembler().Add(WireBytes({0, uint64_t{1} << 62}, {})), FailsWith("claims"));
  EXPECT_THAT(PacketAssembler().Add(WireBytes({1, 0}, {"ab"})), FailsWith("longer"));
}

}  // namespace
}  // namespace caravan
