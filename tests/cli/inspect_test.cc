#include "base/size.h"
#include "cli/command.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace cli;

using testing::ContainsRegex;

// What a command prints when it is given only a model.
StatusOr<std::string> Printed(Command& command, const std::string& model) {
  Options options;
  command.Declare(options);
  RETURN_IF_ERROR(options.all().front().set(model));
  testing::internal::CaptureStdout();
  const Status status = command.Run();
  std::string printed = testing::internal::GetCapturedStdout();
  RETURN_IF_ERROR(status);
  return printed;
}

TEST(Inspect, ListsStructureFormatsAndTensors) {
  const TempDir folder;
  WriteTinyModel(folder.path(), {.layers = 3, .parts = 2});
  const std::string page = Must(Printed(*NewInspectCommand(), folder.path()));
  EXPECT_THAT(page, ContainsRegex("architecture +deepseek2\nfiles +2 GGUF\n"));
  EXPECT_THAT(page, ContainsRegex(R"(read per token .* \(284\.7 kB of routed experts\))"));
  EXPECT_THAT(page, ContainsRegex("2 with 8 experts of width 256: 2 used per token"));
  EXPECT_THAT(page, ContainsRegex(R"(Q3_K +450\.6 kB +3\.44)"));
  EXPECT_THAT(page, ContainsRegex(R"(blk\.\*\.ffn_down_exps\.weight +Q3_K +\[8, 256, 256\] +2 )"));
}

TEST(Inspect, DescribesAnArchitectureThatCannotBeRun) {
  const TempDir folder;
  GgufContents contents = TinyGguf({.layers = 2});
  contents.keys["general.architecture"] = std::string("mamba");
  contents.keys["mamba.block_count"] = int64_t{2};
  WriteGguf(folder / "a", contents);
  const std::string page = Must(Printed(*NewInspectCommand(), folder.path()));
  EXPECT_THAT(page, ContainsRegex("architecture +mamba\nfiles +1 GGUF\n"));
  EXPECT_THAT(page, ContainsRegex("layers +2\n"));
  EXPECT_THAT(page, ContainsRegex("cannot be run .*general.architecture is 'mamba', but Caravan supports only"));
  EXPECT_THAT(page, ContainsRegex(R"(blk\.\*\.ffn_down_exps\.weight +Q3_K +\[8, 256, 256\] +1 )"));
}

TEST(Inspect, ListsTensorsInAFormatThatCannotBeRead) {
  const TempDir folder;
  GgufContents contents = TinyGguf({.layers = 1});
  contents.tensors.front().type = "145";
  WriteGguf(folder / "a", contents);
  const std::string page = Must(Printed(*NewInspectCommand(), folder.path()));
  EXPECT_THAT(page, ContainsRegex("cannot be run .*has format IQ2_KS, which only ik_llama.cpp reads"));
  EXPECT_THAT(page, ContainsRegex(contents.tensors.front().name + " +IQ2_KS .* " +
                                  FormatBytes(std::ssize(contents.tensors.front().bytes))));
}

TEST(Inspect, ListsTensorsOfAnUnknownDtype) {
  const TempDir folder;
  WriteFile(folder / "config.json", R"({"model_type": "llama"})");
  const std::string header = R"({"w": {"dtype": "F4", "shape": [2, 4], "data_offsets": [0, 4]}})";
  WriteFile(folder / "model.safetensors",
            static_cast<char>(header.size()) + std::string(7, 0) + header + std::string(4, 0));
  const std::string page = Must(Printed(*NewInspectCommand(), folder.path()));
  EXPECT_THAT(page, ContainsRegex("cannot be run .*tensor w has the unknown dtype 'F4'"));
  EXPECT_THAT(page, ContainsRegex(R"(w +F4 +\[2, 4\] +1 +)" + FormatBytes(4)));
}

TEST(Inspect, ACorruptTensorOfAnUnknownDtypeIsAnError) {
  const TempDir folder;
  WriteFile(folder / "config.json", R"({"model_type": "llama"})");
  for (const std::string header : {R"({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 9223372036854775807]}})",
                                   R"({"w": {"dtype": "F4", "shape": [-5, 3], "data_offsets": [0, 4]}})",
                                   R"({"w": {"shape": [2], "data_offsets": [0, 4]}})"}) {
    WriteFile(folder / "model.safetensors",
              static_cast<char>(header.size()) + std::string(7, 0) + header + std::string(4, 0));
    EXPECT_THAT(Printed(*NewInspectCommand(), folder.path()), FailsWith("the file is corrupt")) << header;
  }
}

TEST(Inspect, ReadsTheSettingsOfAnUnknownModelTypeFromItsConfig) {
  const TempDir folder;
  WriteFile(folder / "config.json",
            R"({"model_type": "future", "text_config": {"num_hidden_layers": 7, "num_experts": 64}})");
  const std::string header = R"({"w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}})";
  WriteFile(folder / "model.safetensors",
            static_cast<char>(header.size()) + std::string(7, 0) + header + std::string(12, 0));
  const std::string page = Must(Printed(*NewInspectCommand(), folder.path()));
  EXPECT_THAT(page, ContainsRegex("architecture +future\nfiles +1 safetensors\n"));
  EXPECT_THAT(page, ContainsRegex("layers +7\nexperts +64\ntool calls +none: "));
  EXPECT_THAT(page, ContainsRegex(R"(w +BF16 +\[2, 3\] +1 +12 B)"));
}

TEST(Pull, PrintsThePathOfASoundCheckpointOnly) {
  const TempDir folder;
  const std::string path = WriteTinyModel(folder.path(), {.layers = 1});
  EXPECT_EQ(Must(Printed(*NewPullCommand(), path)), path + "\n");
  std::filesystem::resize_file(path, 100'000);
  EXPECT_THAT(Printed(*NewPullCommand(), path), FailsWith("truncated"));
}

}  // namespace
}  // namespace caravan::test
