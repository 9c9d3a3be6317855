#include "cli/client/plain_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <iostream>
#include <sstream>

#include "base/files/text_file.h"
#include "coordinator/text/utf8.h"

namespace caravan::cli {

StatusOr<std::string> PlainText(std::string bytes) {
  // UTF-16 of ASCII text is valid UTF-8 as well.
  if (bytes.find('\0') != bytes.npos) return Invalid("the text has NUL bytes, as UTF-16 does; convert it to UTF-8");
  RETURN_IF_ERROR(text::CheckUtf8(bytes));
  std::string text = absl::StrReplaceAll(WithoutByteOrderMark(std::move(bytes)), {{"\r\n", "\n"}, {"\r", "\n"}});
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

StatusOr<std::string> RequiredText(std::string_view place, std::string bytes) {
  StatusOr<std::string> text = PlainText(std::move(bytes));
  RETURN_IF_ERROR(At(place, text.status()));
  if (absl::StripAsciiWhitespace(*text).empty()) return Invalid("{} is empty; give some text", place);
  return text;
}

std::string ReadStandardInput() { return (std::ostringstream() << std::cin.rdbuf()).str(); }

}  // namespace caravan::cli
