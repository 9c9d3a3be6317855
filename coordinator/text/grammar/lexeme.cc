#include "coordinator/text/grammar/lexeme.h"

#include <algorithm>
#include <charconv>

#include "coordinator/text/utf8.h"

namespace caravan::text::grammar {
namespace {

struct Range {
  char32_t first = 1;
  char32_t last = 0;

  bool empty() const { return first > last; }
  Range Within(char32_t least, char32_t most) const { return {std::max(first, least), std::min(last, most)}; }
};

// Returns an empty string for a byte that needs no escape.
std::string_view JsonEscape(char byte) {
  static constexpr std::array<std::string_view, 32> kControls = {
      "\\u0000", "\\u0001", "\\u0002", "\\u0003", "\\u0004", "\\u0005", "\\u0006", "\\u0007",
      "\\b",     "\\t",     "\\n",     "\\u000b", "\\f",     "\\r",     "\\u000e", "\\u000f",
      "\\u0010", "\\u0011", "\\u0012", "\\u0013", "\\u0014", "\\u0015", "\\u0016", "\\u0017",
      "\\u0018", "\\u0019", "\\u001a", "\\u001b", "\\u001c", "\\u001d", "\\u001e", "\\u001f"};
  const auto code = static_cast<unsigned char>(byte);
  return code < kControls.size() ? kControls[code] : byte == '"' ? "\\\"" : byte == '\\' ? "\\\\" : "";
}

// Returns the range of the four-digit hexadecimal numbers that begin with `digits`.
Range HexRange(std::string_view digits) {
  uint32_t code = 0;
  const char* end = digits.data() + digits.size();
  if (!digits.empty() && std::from_chars(digits.data(), end, code, 16).ptr != end) return {};
  const size_t missing_bits = 4 * (4 - digits.size());
  return {code << missing_bits, ((code + 1) << missing_bits) - 1};
}

// Each of these calls `visit` with the ranges of the characters whose spelling begins with `bytes`, and says whether
// `bytes` is all of one. The ranges may hold surrogates, which no automaton takes.

template <class Visit>
bool ReadUtf8(std::string_view bytes, const Visit& visit) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4 || (bytes.size() > 1 && !IsUtf8Continuation(bytes.back()))) return false;
  const size_t length = Utf8Length(bytes[0]);
  char32_t code = lead & (0x7F >> length);
  for (const char byte : bytes.substr(1)) code = code << 6 | (byte & 0x3F);
  const size_t missing_bits = 6 * (length - bytes.size());
  const char32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  visit(Range{code << missing_bits, ((code + 1) << missing_bits) - 1}.Within(least, kLastCharacter));
  return missing_bits == 0;
}

template <class Visit>
bool ReadPlainEscape(std::string_view bytes, const Visit& visit) {
  bool whole = false;
  for (char32_t character = 0; character <= '\\'; ++character) {
    const std::string_view escape = JsonEscape(static_cast<char>(character));
    if (escape.starts_with(bytes)) visit(Range{character, character});
    whole |= escape == bytes;
  }
  return whole;
}

template <class Visit>
bool ReadEscape(std::string_view bytes, const Visit& visit) {
  if (bytes == "\\/") {
    visit(Range{'/', '/'});
    return true;
  }
  if (bytes.size() > 1 && bytes[1] != 'u') return ReadPlainEscape(bytes, visit);
  const auto part = [&](size_t at, size_t size) { return bytes.substr(std::min(at, bytes.size()), size); };
  const Range unit = HexRange(part(2, 4));
  const Range high = unit.Within(0xD800, 0xDBFF);
  const Range low = HexRange(part(8, 4)).Within(0xDC00, 0xDFFF);
  visit(unit);
  if (!high.empty() && !low.empty() && std::string_view("\\u").starts_with(part(6, 2))) {
    visit(Range{FromSurrogates(high.first, low.first), FromSurrogates(high.last, low.last)});
  }
  return bytes.size() == (high.empty() ? 6 : 12);
}

}  // namespace

std::string SpellInJson(std::string_view text) {
  std::string spelling;
  for (const char byte : text) JsonEscape(byte).empty() ? spelling += byte : spelling += JsonEscape(byte);
  return spelling;
}

bool Lexeme::AdvanceAtAnyLength(Cursor& cursor, char byte) const {
  const Automaton& automaton = *language.automaton;
  const auto take = [&](char32_t character) {
    const int next = automaton.Next(cursor.state, character);
    if (next == Automaton::kNoState) return false;
    cursor = {next, cursor.length + 1, cursor.length + 1 + automaton.Distance(next)};
    return true;
  };
  const auto code = static_cast<unsigned char>(byte);
  if (cursor.pending_size == 0 && code < 0x80) {
    if (spelling == Spelling::kRaw || (code >= ' ' && byte != '"' && byte != '\\')) return take(code);
    if (byte != '\\') return false;
  }

  std::array<char, 12> buffer{};
  *std::copy_n(cursor.pending_bytes.begin(), cursor.pending_size, buffer.begin()) = byte;
  const std::string_view bytes(buffer.data(), cursor.pending_size + 1);
  int distance = kUnbounded;
  char32_t character = 0;
  const auto visit = [&](Range range) {
    if (range.empty()) return;
    distance = std::min(distance, automaton.DistanceAfter(cursor.state, range.first, range.last));
    character = range.first;
  };
  const bool whole = bytes[0] != '\\'              ? ReadUtf8(bytes, visit)
                     : spelling == Spelling::kJson ? ReadEscape(bytes, visit)
                                                   : ReadPlainEscape(bytes, visit);
  if (distance == kUnbounded) return false;
  if (whole) return take(character);
  cursor.pending_bytes[cursor.pending_size++] = byte;
  cursor.shortest = cursor.length + 1 + distance;
  return true;
}

}  // namespace caravan::text::grammar
