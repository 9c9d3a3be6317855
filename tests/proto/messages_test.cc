#include "proto/messages.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "proto/transport/packet_assembler.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using namespace proto;

using std::chrono::nanoseconds;
using test::FailsWith;
using test::Must;

template <class Kind>
Kind RoundTrip(const Kind& message) {
  return std::get<Kind>(Must(Decode(Encode(message))));
}

StageInput FullTransit() {
  const SamplingParams sampling{0.5F, 3, 0.25F, 0.125F, 1.5F, 2, 3, {{4, -5}}, ~uint64_t{0}, 0, true};
  const CacheOrder order{CacheOrder::Action::kLoad, CacheOrder::Part::kSlot, 15, 16, {0, 255, 17}, ~uint64_t{1}};
  return {
      {3, 4, {{5, 6, 7, Phase::kDecode, {8, 9}, {10}, {11}, true, sampling, {{12, 13}}, 1, {0, 1}}, {}}, {order, {}}},
      {1.5F, -2},
      Invalid("not UTF-8: \xff"),
      {nanoseconds(14)},
      {1, 0}};
}

TEST(Messages, AStepKeepsEveryField) {
  const StageInput got = RoundTrip(FullTransit());
  EXPECT_EQ(std::tie(got.step.epoch, got.step.id, got.status), std::tuple(3, 4, FullTransit().status));
  EXPECT_EQ(got.activations, FullTransit().activations);
  EXPECT_EQ(got.busy, BusyTimes{nanoseconds(14)});
  ASSERT_EQ(got.step.segments.size(), 2);
  const Segment& s = got.step.segments[0];
  EXPECT_EQ(std::tie(s.sequence, s.slot, s.position, s.phase, s.sample), std::tuple(5, 6, 7, Phase::kDecode, true));
  EXPECT_EQ(std::tie(s.tokens, s.pages, s.targets), std::tuple(std::vector{8, 9}, std::vector{10}, std::vector{11}));
  EXPECT_EQ(std::tie(s.seen.at(0).token, s.seen.at(0).output_count), std::tuple(12, 13));
  const SamplingParams& p = s.sampling;
  EXPECT_EQ(std::tie(p.temperature, p.top_k, p.top_p, p.min_p), std::tuple(0.5F, 3, 0.25F, 0.125F));
  EXPECT_EQ(std::tie(p.repetition_penalty, p.presence_penalty, p.frequency_penalty), std::tuple(1.5F, 2.0F, 3.0F));
  EXPECT_EQ(std::tie(p.logit_bias.at(0).token, p.logit_bias.at(0).bias, p.seed), std::tuple(4, -5.0F, ~uint64_t{0}));
  EXPECT_EQ(std::tie(p.top_logprobs, p.report_logits), std::tuple(0, true));
  EXPECT_EQ(std::tie(s.drafts, s.masked, got.missed), std::tuple(1, std::vector{0, 1}, std::vector{1, 0}));
  EXPECT_TRUE(got.step.orders == FullTransit().step.orders);
  EXPECT_EQ(got.step.segments[1].phase, Phase::kPrefill);
  EXPECT_FALSE(got.step.segments[1].sampling.top_logprobs);
}

TEST(Messages, AStepReportKeepsEveryField) {
  const SegmentResult segment{Invalid("wrong"), {{1, -2, {{3, -4}}, {0.5F, -1}}}, {{5, -6}}};
  const StepReport got = RoundTrip(StepReport{{7, 8, {segment}, {10}, Invalid("refused")}, {nanoseconds(9)}});
  EXPECT_EQ(std::tie(got.result.missed, got.result.status), std::tuple(std::vector{10}, Invalid("refused")));
  EXPECT_THAT(Decode(Encode(StepReport{{}, {nanoseconds(-1)}})), FailsWith("worked for -1 ns"));
  EXPECT_EQ(std::tie(got.result.epoch, got.result.id, got.busy), std::tuple(7, 8, BusyTimes{nanoseconds(9)}));
  const SegmentResult& result = got.result.segments.at(0);
  EXPECT_EQ(result.status, segment.status);
  EXPECT_TRUE(result.scored == segment.scored && result.sampled == segment.sampled);
}

TEST(Messages, ALoadOrderKeepsEveryFieldAndIsChecked) {
  LoadOrder order{"a", "b", 1, {{2, 3}, Precision::kFloat, KvType::kBf16, DeviceKind::kCuda, 4, 5, 6, 7}};
  order.spec.share = {1, {8, 9}, false, true};
  order.spec.numa_node = 0;
  order.spec.disk_cache = {"c", 10};
  order.spec.calibrate = true;
  const LoadOrder got = RoundTrip(order);
  const StageSpec& s = got.spec;
  EXPECT_TRUE(s.share == order.spec.share);
  EXPECT_EQ(std::tie(s.numa_node, s.disk_cache.folder, s.disk_cache.bytes, s.calibrate), std::tuple(0, "c", 10, true));
  EXPECT_EQ(std::tie(got.name, got.model, got.fingerprint), std::tie(order.name, order.model, order.fingerprint));
  EXPECT_EQ(std::tie(s.precision, s.kv_type, s.device),
            std::tuple(Precision::kFloat, KvType::kBf16, DeviceKind::kCuda));
  EXPECT_EQ(std::tie(s.layers.begin, s.layers.end, s.threads, s.pages, s.slots, s.step_tokens),
            std::tuple(2, 3, 4, 5, 6, 7));
  for (const GroupShare& share : {GroupShare{2, {1, 1}}, GroupShare{-1}, GroupShare{0, {}}, GroupShare{0, {1, 0}},
                                  GroupShare{0, std::vector(kMaxGroupSize + 1, 1)}}) {
    order.spec.share = share;
    EXPECT_THAT(Decode(Encode(order)), FailsWith("group"));
  }
  order.spec.pages = -1;
  EXPECT_THAT(Decode(Encode(order)), FailsWith("pages"));
}

TEST(Messages, LinkAndProbeOrdersKeepTheirRendezvousAndAreChecked) {
  Rendezvous rendezvous{1, 1, {{{"127.0.0.1", 2}, "local"}, {{"::1", 3}}}};
  const LinkOrder order{4, {{"127.0.0.1", 5}, {"127.0.0.1", 6}}, rendezvous};
  const LinkOrder got = RoundTrip(order);
  EXPECT_TRUE(got.epoch == 4 && got.next == order.next && got.group == rendezvous);
  EXPECT_FALSE(RoundTrip(LinkOrder{}).group);
  EXPECT_TRUE(RoundTrip(ProbeOrder{rendezvous}).pair == rendezvous);

  rendezvous.member = 2;
  EXPECT_THAT(Decode(Encode(LinkOrder{.group = rendezvous})), FailsWith("no member 2 of a group of 2"));
  EXPECT_THAT(Decode(Encode(ProbeOrder{})), FailsWith("two ends"));
  EXPECT_THAT(Decode(Encode(ProbeReport{.speed = {1, 0}})), FailsWith("no measure"));
  EXPECT_THAT(Decode(Encode(StatsRequest{.first = -1})), FailsWith("no piece -1"));
}

TEST(Messages, AHeartbeatKeepsEveryCount) {
  const Heartbeat h = RoundTrip(Heartbeat{1, 2, 3, true, {4, 5, 6}, {7, 8, 9}, 10, 11, 12, 13});
  EXPECT_THAT(
      (std::vector<int64_t>{h.resident_bytes, h.loaded_bytes, h.steps, h.expert_cache.hits, h.expert_cache.misses,
                            h.expert_cache.read_bytes, h.disk.held_bytes, h.disk.read_bytes, h.disk.written_bytes,
                            h.pipeline_bytes, h.group_bytes, h.memory_peers, h.network_peers}),
      testing::ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13));
}

TEST(Messages, AHelloKeepsItsLoadedStageAndOneOfAnotherVersionIsReadNoFurther) {
  const StageSpec spec{.layers = {2, 3}, .pages = 4, .step_tokens = 5, .gpu_loop = true, .read_weights = true};
  Hello hello{.version = std::string(ClusterVersion()),
              .node = "a",
              .address = {"127.0.0.1", 1},
              .instance = 6,
              .machine = "b",
              .processor = "c",
              .loaded_stage = LoadedStage{7, 8, spec}};
  const Hello got = RoundTrip(hello);
  const LoadedStage held = got.loaded_stage.value();
  EXPECT_EQ(std::tie(got.instance, got.machine, got.processor, held.digest, held.index), std::tuple(6, "b", "c", 7, 8));
  EXPECT_EQ(std::tie(held.spec.gpu_loop, held.spec.nccl, held.spec.read_weights), std::tuple(true, false, true));

  hello.loaded_stage->spec.pages = 0;
  EXPECT_THAT(Decode(Encode(hello)), FailsWith("pages"));
  hello.version = "9.0";
  EXPECT_EQ(RoundTrip(hello).node, "a");
}

TEST(Messages, ADigestDependsOnlyOnWhatIsLoaded) {
  LoadOrder order{.name = "a", .model = "b", .fingerprint = 1};
  const uint64_t digest = DigestOf(order);
  order.ticket = 2;
  order.headers.push_back({.name = "c"});
  EXPECT_EQ(DigestOf(order), digest);
  ++order.spec.pages;
  EXPECT_NE(DigestOf(order), digest);
  --order.spec.pages;
  ++order.fingerprint;
  EXPECT_NE(DigestOf(order), digest);
}

TEST(MaskTable, EveryMaskArrivesAndOneThatRepeatsCostsAFewBytes) {
  const auto mask_of = [](uint32_t word) { return std::make_shared<TokenMask>(TokenMask{std::vector(64, word)}); };
  MaskTable sender;
  MaskTable receiver;
  const auto send = [&](const StepMasks& masks) {
    const Packet packet = Encode(sender.Pack(masks));
    const StepMasks got = Must(receiver.Unpack(std::get<PackedMasks>(Must(Decode(packet)))));
    EXPECT_EQ(std::tie(got.epoch, got.id), std::tie(masks.epoch, masks.id));
    EXPECT_TRUE(std::ranges::equal(got.masks, masks.masks, [](const auto& a, const auto& b) { return *a == *b; }));
    return packet.envelope.size();
  };
  std::mt19937 random(1);
  for (uint64_t step = 0; step < 100; ++step) {
    StepMasks masks{1, step};
    while (masks.masks.size() < 20) masks.masks.push_back(mask_of(random() % (2 * MaskTable::kCapacity)));
    send(masks);
  }
  EXPECT_GT(send({1, 100, {mask_of(1000)}}), 256);
  EXPECT_LT(send({1, 101, {mask_of(1000)}}), 20);

  EXPECT_THAT(MaskTable().Unpack({.entries = {{0, nullptr}}}), FailsWith("unknown"));
  EXPECT_THAT(MaskTable().Unpack({.entries = {{MaskTable::kCapacity, mask_of(1)}}}), FailsWith("unknown"));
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
