#include "cli/command.h"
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

TEST(Pull, PrintsThePathOfASoundCheckpointOnly) {
  const TempDir folder;
  const std::string path = WriteTinyModel(folder.path(), {.layers = 1});
  EXPECT_EQ(Must(Printed(*NewPullCommand(), path)), path + "\n");
  std::filesystem::resize_file(path, 100'000);
  EXPECT_THAT(Printed(*NewPullCommand(), path), FailsWith("truncated"));
}

}  // namespace
}  // namespace caravan::test
