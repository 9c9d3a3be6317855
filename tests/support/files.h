// Files for tests: scratch folders, the source tree and the reference data.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace caravan::test {

// A new empty folder, removed with its contents at the end of the scope.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view contents);

std::filesystem::path SourcePath(std::string_view relative);

// Under $CARAVAN_REFERENCE_DATA, or else ../shared beside the source tree.
std::filesystem::path ReferencePath(std::string_view relative);

}  // namespace caravan::test

#define SKIP_WITHOUT_REFERENCE_DATA()                                       \
  if (!std::filesystem::exists(::caravan::test::ReferencePath("fixtures"))) \
  GTEST_SKIP() << "no reference data; set CARAVAN_REFERENCE_DATA"
