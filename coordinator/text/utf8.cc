#include "coordinator/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

namespace caravan::text {
namespace {

const utf8proc_uint8_t* Unsigned(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

// The longest start of some bytes that a character could begin with, or else the first byte.
struct Prefix {
  enum State { kWhole, kUnfinished, kBroken } state;
  size_t size;
};

// Table 3-7 of the Unicode standard.
Prefix ReadPrefix(std::string_view text) {
  const utf8proc_uint8_t* bytes = Unsigned(text);
  const int lead = bytes[0];
  if (lead < 0x80) return {Prefix::kWhole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Prefix::kBroken, 1};
  const size_t length = Utf8Length(text[0]);
  for (size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {Prefix::kUnfinished, i};
    const int least = i == 1 && lead == 0xE0 ? 0xA0 : i == 1 && lead == 0xF0 ? 0x90 : 0x80;
    const int most = i == 1 && lead == 0xED ? 0x9F : i == 1 && lead == 0xF4 ? 0x8F : 0xBF;
    if (bytes[i] < least || bytes[i] > most) return {Prefix::kBroken, i};
  }
  return {Prefix::kWhole, length};
}

void AppendNfc(std::string_view text, std::string& out) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(Unsigned(text), static_cast<utf8proc_ssize_t>(text.size()), &bytes,
                                             static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  CARAVAN_CHECK(size >= 0);
  out.append(reinterpret_cast<const char*>(bytes), size);
}

}  // namespace

Status CheckUtf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Prefix prefix = ReadPrefix(text.substr(at));
    if (prefix.state != Prefix::kWhole) {
      return Invalid("the text is not valid UTF-8: byte {} is 0x{:02X}; convert it to UTF-8", at, Unsigned(text)[at]);
    }
    at += prefix.size;
  }
  return OkStatus();
}

std::string RepairUtf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Prefix prefix = ReadPrefix(bytes);
    text += prefix.state == Prefix::kWhole ? bytes.substr(0, prefix.size) : "\uFFFD";
    bytes.remove_prefix(prefix.size);
  }
  return text;
}

size_t UnfinishedUtf8Bytes(std::string_view bytes) {
  for (size_t count = 1; count <= std::min<size_t>(3, bytes.size()); ++count) {
    if (ReadPrefix(bytes.substr(bytes.size() - count)).state == Prefix::kUnfinished) return count;
  }
  return 0;
}

size_t CountCharacters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), IsUtf8Continuation);
}

char32_t FirstCodePoint(std::string_view text) {
  utf8proc_int32_t code_point = Unsigned(text)[0];
  if (code_point >= 0x80) utf8proc_iterate(Unsigned(text), static_cast<utf8proc_ssize_t>(text.size()), &code_point);
  return code_point;
}

std::string ToUtf8(char32_t code_point) {
  const auto number = static_cast<utf8proc_int32_t>(code_point);
  if (!utf8proc_codepoint_valid(number)) return "";
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(number, bytes.data())};
}

bool IsSpace(char32_t code_point) {
  if (code_point < 0xA0) {
    return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1C && code_point <= ' ') ||
           code_point == 0x85;
  }
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

char32_t ToUpper(char32_t code_point) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(code_point)); }
char32_t ToLower(char32_t code_point) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(code_point)); }

std::string ToNfc(std::string_view text) {
  // A character below this is normal as it is, and nothing reorders or composes with what comes before it.
  constexpr char32_t kFirstMark = 0x300;
  // Ordering a run of marks takes quadratic time, so one far longer than any in real text is taken in parts.
  constexpr int kMaxMarks = 128;

  if (std::all_of(text.begin(), text.end(), [](char byte) { return (byte & 0x80) == 0; })) return std::string(text);
  std::string normal;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end += Utf8Length(text[end]);
    bool changeable = FirstCodePoint(text.substr(begin)) >= kFirstMark;
    for (int marks = 0; end < text.size() && marks < kMaxMarks; end += Utf8Length(text[end])) {
      const char32_t next = FirstCodePoint(text.substr(end));
      if (next < kFirstMark) break;
      changeable = true;
      const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(next));
      marks = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? marks + 1 : 0;
    }
    if (changeable) {
      AppendNfc(text.substr(begin, end - begin), normal);
    } else {
      normal += text.substr(begin, end - begin);
    }
  }
  return normal;
}

}  // namespace caravan::text
