#include "model/quantize/output.h"

#include <cmath>

#include "model/quantize/destination.h"
#include "model/quantize/partial_output.h"
#include "model/quantize/writer.h"
#include "tests/model/decoded.h"
#include "tests/support/files.h"
#include "tests/support/tiny_model.h"
#include "worker/stage.h"

namespace caravan::model::quantizer {
namespace {

using namespace kernels;
using namespace proto;
using namespace worker;

namespace fs = std::filesystem;
using test::FailsWith;
using test::Must;
using test::TinyModel;
using enum TinyModel::Architecture;

std::vector<float> LogitsOf(const fs::path& path) {
  const Checkpoint checkpoint = Must(Checkpoint::Open(path));
  StageSpec spec{{0, checkpoint.model().LayerCount()}, Precision::kFloat, KvType::kF32};
  spec.pages = 1;
  spec.step_tokens = 12;
  Segment segment{.tokens = {5, 300, 17, 99, 4, 411, 17, 250, 63, 8, 120, 33}, .pages = {0}};
  segment.targets = segment.tokens;
  segment.sampling.report_logits = true;
  const Stage::Output output = Must(Must(Stage::Load(checkpoint, spec))->Run({.segments = {segment}}, {}));
  std::vector<float> logits;
  for (const ScoredToken& scored : output.segments[0].scored) {
    logits.insert(logits.end(), scored.logits.begin(), scored.logits.end());
  }
  return logits;
}

double Distance(const fs::path& one, const fs::path& other) {
  const std::vector<float> expected = LogitsOf(one), got = LogitsOf(other);
  double distance = 0, size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    distance += (got.at(i) - expected[i]) * (got.at(i) - expected[i]);
    size += expected[i] * expected[i];
  }
  return std::sqrt(distance / size);
}

class Outputs : public testing::Test {
 protected:
  Output Plan(const Source& source, std::string_view type, int64_t split_bytes = 0, const Format* experts = nullptr) {
    return Must(LayOutGguf(source, UniformFormats(source, *FindFormat(type), experts), {}, out_, split_bytes));
  }

  static fs::path Write(const Source& source, const Output& output) {
    EXPECT_OK(DescribeOutput(source, output));
    EXPECT_OK(WriteOutput(source, output, {}, 2));
    for (const OutputFile& file : output.files) EXPECT_EQ(fs::file_size(output.folder / file.name), file.size);
    return output.folder / output.files[0].name;
  }

  double DistanceAs(std::string_view type, const fs::path& input) {
    const Source source = Must(Source::Open(input));
    return Distance(input, Write(source, Plan(source, type)));
  }

  std::vector<std::string> Written() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(out_.parent_path())) names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
  }

  test::TempDir in_, folder_;
  fs::path out_ = folder_ / "new/out.gguf";
};

TEST_F(Outputs, OfEachArchitectureAndContainerComputeWhatTheirSourcesDo) {
  for (const TinyModel& model : {TinyModel{.layers = 2, .expert_groups = 2, .joint_kv_up = true, .fused_gate_up = true},
                                 {.architecture = kLlama, .layers = 1, .tied_head = true},
                                 {.architecture = kKimiK3, .layers = 3, .parts = 2}}) {
    const test::TempDir gguf, safetensors;
    EXPECT_LT(DistanceAs("F32", test::WriteTinyModel(gguf.path(), model)), 1e-5);
    EXPECT_LT(DistanceAs("F32", test::WriteTinySafetensors(safetensors.path(), model)), 1e-5);
  }
}

TEST_F(Outputs, KeepEachKindOfRotaryScalingOrAreRefused) {
  test::SafetensorsContents llama = test::TinySafetensors({.architecture = kLlama, .layers = 1});
  for (const char* scaling :
       {R"({"type": "linear", "factor": 4})", R"({"type": "yarn", "factor": 4, "mscale": 2, "mscale_all_dim": 1})",
        R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
            "original_max_position_embeddings": 64})"}) {
    llama.config["rope_scaling"] = scaling;
    EXPECT_LT(DistanceAs("F32", test::WriteSafetensors(in_.path(), llama)), 1e-5) << scaling;
  }
  test::SafetensorsContents deepseek = test::TinySafetensors({.layers = 1});
  deepseek.config["rope_interleave"] = "false";
  const Source source = Must(Source::Open(test::WriteSafetensors(in_.path(), deepseek)));
  EXPECT_THAT(DescribeOutput(source, Plan(source, "F32")), FailsWith("cannot express the rotary positions"));
}

TEST_F(Outputs, OfTheFixturesKeepTheirExpertsCodesAndStayNear) {
  SKIP_WITHOUT_REFERENCE_DATA();
  for (const auto& [name, experts] :
       {std::pair("kimi-k2-tiny-int4", "Q4_0"), {"kimi-k3-tiny", "MXFP4"}, {"k2-horizon-tiny-mxfp8", ""}}) {
    const fs::path input = test::ReferencePath("fixtures") / name;
    const Source source = Must(Source::Open(input));
    EXPECT_LT(Distance(input, Write(source, Plan(source, "BF16", 0, FindFormat(experts)))), 1e-4) << name;
  }
}

TEST_F(Outputs, InMxfp8AreLaidOutAsK2HorizonsConversionIs) {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Source source = Must(Source::Open(test::ReferencePath("fixtures/k2-horizon-tiny-mxfp8")));
  const Checkpoint written = Must(Checkpoint::Open(Write(source, Must(LayOutMxfp8(source, folder_ / "fp8")))));
  const auto before = test::AllWeights(source.checkpoint()), after = test::AllWeights(written);
  for (size_t i = 0; i < before.size(); ++i) {
    EXPECT_EQ(after[i]->format, before[i]->format);
    EXPECT_EQ(after[i]->scales.bytes, before[i]->scales.bytes);
    EXPECT_TRUE(test::Decoded(written, *after[i]) == test::Decoded(source.checkpoint(), *before[i])) << i;
  }
  EXPECT_TRUE(fs::exists(folder_ / "fp8/tokenizer.json"));
}

TEST_F(Outputs, InMxfp8StayNearTheirSourceAndOutOfOtherCheckpoints) {
  const Source source = Must(
      Source::Open(test::WriteTinySafetensors(in_.path(), {.architecture = kKimiK3, .layers = 3, .dense_layers = 3})));
  const Output output = Must(LayOutMxfp8(source, folder_ / "fp8"));
  EXPECT_LT(Distance(in_.path(), Write(source, output)), 0.15);
  EXPECT_OK(CheckDestination(source, output));
  EXPECT_THAT(CheckDestination(source, Must(LayOutMxfp8(source, in_ / "b.safetensors"))), FailsWith("holds the input"));
  test::WriteFile(folder_ / "fp8/config.json", "{}");
  EXPECT_THAT(CheckDestination(source, output), FailsWith("belongs to another checkpoint"));
}

TEST_F(Outputs, SplitIntoFilesOfBoundedSize) {
  const Source source = Must(Source::Open(test::WriteTinyModel(in_.path(), {.layers = 2})));
  const Output split = Plan(source, "Q8_0", 1'000'000);
  EXPECT_GT(split.files.size(), 2);
  for (const OutputFile& file : split.files) EXPECT_LE(file.size, 1'000'000);
  EXPECT_EQ(LogitsOf(Write(source, split)), LogitsOf(Write(source, Plan(source, "Q8_0"))));
  EXPECT_THAT(LayOutGguf(source, UniformFormats(source, *FindFormat("F32"), nullptr), {}, out_, 100'000),
              FailsWith("more than --split-size"));
}

TEST_F(Outputs, ResumeAfterEachInterruptionAndGiveTheSameBytes) {
  const Source source = Must(Source::Open(test::WriteTinyModel(in_.path(), {.layers = 2})));
  const Output output = Plan(source, "Q4_K");
  const std::string whole = test::ReadFile(Write(source, output));
  fs::remove(out_);

  const auto stop_after = [](int tasks) { return [tasks](int64_t, int64_t) mutable { return --tasks > 0; }; };
  EXPECT_TRUE(absl::IsCancelled(WriteOutput(source, Plan(source, "Q4_0"), {}, 1, stop_after(30))));
  int runs = 1;
  for (; !WriteOutput(source, output, {}, 1 + runs % 3, stop_after(9)).ok(); ++runs) {
    ASSERT_LT(runs, 20);
    EXPECT_THAT(Written(), testing::ElementsAre("out.gguf.partial", "out.gguf.resume"));
  }
  EXPECT_GT(runs, 3);
  EXPECT_TRUE(test::ReadFile(out_) == whole);
  EXPECT_THAT(Written(), testing::ElementsAre("out.gguf"));

  const PartialOutput held = Must(PartialOutput::Open(output, 1));
  EXPECT_THAT(WriteOutput(source, output, {}, 1), FailsWith("another process is writing"));
}

TEST_F(Outputs, OfASetThatWasHalfNamedAreNotWrittenAgain) {
  const Source source = Must(Source::Open(test::WriteTinyModel(in_.path(), {.layers = 2})));
  const Output output = Plan(source, "Q8_0", 1'000'000);
  const fs::path obstacle = output.folder / output.files[1].name;
  fs::create_directories(obstacle);
  EXPECT_THAT(WriteOutput(source, output, {}, 1), FailsWith("cannot rename"));
  EXPECT_THAT(PartialsOf(out_), testing::SizeIs(2));
  fs::remove(obstacle);
  EXPECT_OK(WriteOutput(source, output, {}, 1, [](int64_t, int64_t) { return false; }));
  EXPECT_EQ(LogitsOf(output.folder / output.files[0].name), LogitsOf(Write(source, Plan(source, "Q8_0"))));
}

TEST_F(Outputs, AreNeitherWrittenThroughALinkNorMadeFromAnInputThatChanged) {
  const fs::path input = test::WriteTinyModel(in_.path(), {.layers = 1});
  const Source source = Must(Source::Open(input));
  fs::last_write_time(input, fs::last_write_time(input) + std::chrono::seconds(5));
  EXPECT_THAT(WriteOutput(source, Plan(source, "Q8_0"), {}, 1), FailsWith("changed while it was read"));
  EXPECT_THAT(Written(), testing::IsEmpty());

  test::WriteFile(folder_ / "other", "kept");
  fs::create_symlink(folder_ / "other", out_.string() + ".partial");
  EXPECT_THAT(WriteOutput(source, Plan(source, "Q8_0"), {}, 1), FailsWith("is a link"));
  EXPECT_EQ(test::ReadFile(folder_ / "other"), "kept");
}

TEST_F(Outputs, RespectARecordOfAnotherVersion) {
  const Source source = Must(Source::Open(test::WriteTinyModel(in_.path(), {.layers = 1})));
  fs::create_directories(out_.parent_path());
  test::WriteFile(out_.string() + ".resume", R"({"version": 2})");
  EXPECT_THAT(WriteOutput(source, Plan(source, "Q8_0"), {}, 1), FailsWith("has version 2"));
}

TEST_F(Outputs, OfACorruptWeightLeaveNothingBehind) {
  test::GgufContents contents = test::TinyGguf({.layers = 1, .mixed_formats = false});
  test::FindTensor(contents.tensors, "blk.0.ffn_up.weight").bytes.replace(400, 4, "\xff\xff\xff\x7f");
  const Source source = Must(Source::Open(test::WriteGguf(in_ / "bad", contents)));
  EXPECT_THAT(WriteOutput(source, Plan(source, "Q6_K"), {}, 2),
              FailsWith("blk.0.ffn_up.weight has a value that is not"));
  EXPECT_THAT(Written(), testing::IsEmpty());
}

TEST_F(Outputs, AreRefusedOverAnInputOrBeyondTheDisk) {
  const fs::path input = test::WriteTinyModel(in_.path(), {.layers = 1});
  const Source source = Must(Source::Open(input));
  Output output = Plan(source, "Q8_0");
  EXPECT_OK(CheckDestination(source, output));
  output.files[0].size = int64_t{1} << 60;
  EXPECT_THAT(CheckDestination(source, output), FailsWith("free some space"));
  fs::create_directories(out_.parent_path());
  fs::create_symlink(input, out_);
  EXPECT_THAT(CheckDestination(source, output), FailsWith("is an input"));
}

}  // namespace
}  // namespace caravan::model::quantizer
