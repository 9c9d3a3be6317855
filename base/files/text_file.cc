#include "base/files/text_file.h"

#include "base/files/file.h"

namespace caravan {

std::string WithoutByteOrderMark(std::string text) {
  constexpr std::string_view kMark = "\uFEFF";
  if (text.starts_with(kMark)) text.erase(0, kMark.size());
  return text;
}

StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes) {
  ASSIGN_OR_RETURN(std::string text, ReadWholeFile(path, max_bytes));
  return WithoutByteOrderMark(std::move(text));
}

}  // namespace caravan
