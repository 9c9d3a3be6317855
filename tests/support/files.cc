#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/status.h"

namespace caravan::test {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "caravan-test-XXXXXX";
  CARAVAN_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ReadFile(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  CARAVAN_CHECK(file.is_open());
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

void WriteFile(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  CARAVAN_CHECK(file << contents << std::flush);
}

std::filesystem::path SourcePath(std::string_view relative) {
  return std::filesystem::path(CARAVAN_SOURCE_DIR) / relative;
}

std::filesystem::path ReferencePath(std::string_view relative) {
  const char* folder = std::getenv("CARAVAN_REFERENCE_DATA");
  return (folder != nullptr ? std::filesystem::path(folder) : SourcePath("../shared")) / relative;
}

}  // namespace caravan::test
