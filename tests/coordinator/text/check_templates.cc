// check_templates FOLDER
//
// Runs CheckTemplate on every .jinja file in a folder, such as llama.cpp's models/templates, and prints each one's call
// syntax or the reason why it is refused. It fails if a template is accepted and then does not round-trip.
#include <algorithm>
#include <filesystem>
#include <map>
#include <vector>

#include "tests/coordinator/text/template_support.h"

namespace caravan::test {
namespace {

std::filesystem::path folder;

TEST(Templates, RoundTripOrAreRefused) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".jinja") files.push_back(entry.path());
  }
  ASSERT_FALSE(files.empty()) << folder << " has no .jinja file";
  std::ranges::sort(files);
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  std::map<std::string, int> counts;
  for (const std::filesystem::path& file : files) {
    SCOPED_TRACE(file.string());
    const int failures = result.total_part_count();
    const StatusOr<std::string> syntax = CheckTemplate(ReadFile(file));
    const char* verdict = result.total_part_count() > failures ? "FAILED" : syntax.ok() ? "round-trips" : "refused";
    fmt::print("{:11} {}: {}\n", verdict, file.stem().string(), syntax.ok() ? *syntax : Message(syntax.status()));
    ++counts[verdict];
  }
  for (const auto& [verdict, count] : counts) fmt::print("{}: {}\n", verdict, count);
}

}  // namespace
}  // namespace caravan::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc != 2) {
    fmt::print(stderr, "usage: check_templates FOLDER\n");
    return 2;
  }
  caravan::test::folder = argv[1];
  return RUN_ALL_TESTS();
}
