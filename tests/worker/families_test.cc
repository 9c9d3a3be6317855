// A tiny model of each family against transformers, in every form in which Caravan can hold it.

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>

#include "model/memory/mapped_weights.h"
#include "model/quantize/choice.h"
#include "model/quantize/output.h"
#include "model/quantize/writer.h"
#include "model/weights.h"
#include "tests/support/family_reference.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/worker/pipeline.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;

namespace fs = std::filesystem;

void ExpectReferenceLogprobs(const FamilyReference& family, const std::vector<ScoredToken>& scores) {
  constexpr double kTolerance = 1e-4;
  ASSERT_EQ(scores.size(), family.tokens.size());
  for (size_t position = 0; position < scores.size(); ++position) {
    EXPECT_EQ(scores[position].top.front().token, family.best_tokens[position]) << "at " << position;
    ASSERT_NEAR(scores[position].top.front().logprob, family.best_logprobs[position], kTolerance) << "at " << position;
  }
  ASSERT_EQ(scores.back().top.size(), family.last_logprobs.size());
  for (const auto [token, logprob] : scores.back().top) ASSERT_NEAR(logprob, family.last_logprobs[token], kTolerance);
}

fs::path Write(const quantizer::Source& source, const quantizer::Output& output) {
  EXPECT_OK(quantizer::DescribeOutput(source, output));
  EXPECT_OK(quantizer::WriteOutput(source, output, {}, 1));
  return output.folder / output.files.front().name;
}

void ForEachFamily(const std::function<void(const FamilyReference&, const fs::path& folder)>& check) {
  for (const std::string& name : FamilyNames()) {
    SCOPED_TRACE(name);
    const TempDir folder;
    const FamilyReference family = LoadFamily(name);
    check(family, WriteSafetensors(folder.path(), family.checkpoint));
  }
}

class FamilyTest : public DeviceTest {
 protected:
  static std::vector<ScoredToken> Score(const FamilyReference& family, const fs::path& path,
                                        const PipelineOptions& options, Phase phase = Phase::kPrefill) {
    const Checkpoint checkpoint = Must(Checkpoint::Open(path));
    return Pipeline(checkpoint, GetParam(), options).Score(family.tokens, phase == Phase::kDecode ? 1 : 50, phase);
  }
};

TEST_P(FamilyTest, MatchesTransformersOnOneWorker) {
  ForEachFamily([](const FamilyReference& family, const fs::path& folder) {
    for (const Phase phase : {Phase::kPrefill, Phase::kDecode}) {
      ExpectReferenceLogprobs(family, Score(family, folder, {.precision = Precision::kFloat}, phase));
    }
  });
}

TEST_P(FamilyTest, MatchesTransformersInAPipelineOfGroups) {
  ForEachFamily([](const FamilyReference& family, const fs::path& folder) {
    const PipelineOptions options{
        .precision = Precision::kFloat, .threads = 1, .cuts = {1}, .group = {.parts = {2, 1, 1}}};
    ExpectReferenceLogprobs(family, Score(family, folder, options));
  });
}

TEST_P(FamilyTest, MatchesTransformersAsAGguf) {
  ForEachFamily([](const FamilyReference& family, const fs::path& folder) {
    const TempDir out;
    const quantizer::Source source = Must(quantizer::Source::Open(folder));
    const auto formats = quantizer::UniformFormats(source, *FindFormat("F32"), FindFormat("F32"));
    const fs::path gguf = Write(source, Must(quantizer::LayOutGguf(source, formats, {}, out / "model.gguf", 0)));
    ExpectReferenceLogprobs(family, Score(family, gguf, {.precision = Precision::kFloat}));
  });
}

INSTANTIATE_FOR_EACH_KIND_OF_DEVICE(FamilyTest);

std::vector<float> AllValues(const fs::path& path) {
  const Checkpoint checkpoint = Must(Checkpoint::Open(path));
  const std::vector<const Weight*> weights = StageWeights(checkpoint.model(), {0, checkpoint.model().LayerCount()});
  const MappedWeights mapped = Must(MappedWeights::Map(checkpoint, weights));
  std::vector<float> values;
  for (const Weight* weight : weights)
    std::ranges::copy(DecodeMatrix(mapped.View(*weight)), std::back_inserter(values));
  return values;
}

// The weights are below 1/4, where E4M3's steps are at most 1/64.
TEST(Families, EveryWeightKeepsItsPlaceInMxfp8) {
  ForEachFamily([](const FamilyReference&, const fs::path& folder) {
    const TempDir out;
    const quantizer::Source source = Must(quantizer::Source::Open(folder));
    const fs::path written = Write(source, Must(quantizer::LayOutMxfp8(source, out / "mxfp8")));
    const auto near = [](float before, float after) { return std::abs(after - before) <= 1.0F / 128; };
    EXPECT_TRUE(std::ranges::equal(AllValues(folder), AllValues(written), near));
  });
}

}  // namespace
}  // namespace caravan::test
