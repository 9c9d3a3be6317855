// UTF-8, whole and in pieces.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan::text {

// Fails with the offset of the first bad byte.
Status CheckUtf8(std::string_view text);

// `bytes` with U+FFFD for each broken character, so that it can go into JSON.
std::string RepairUtf8(std::string_view bytes);

// How many of the last bytes begin a character that more bytes could complete.
size_t UnfinishedUtf8Bytes(std::string_view bytes);

// The length of the character that begins with `lead`, in valid text.
inline size_t Utf8Length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0xC0 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

inline bool IsUtf8Continuation(char byte) { return (byte & 0xC0) == 0x80; }

// The character that UTF-16 spells with these two units.
inline char32_t FromSurrogates(char32_t high, char32_t low) { return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF); }

size_t CountCharacters(std::string_view text);

// The first character of valid text that is not empty.
char32_t FirstCodePoint(std::string_view text);

// Empty for a number that is no character.
std::string ToUtf8(char32_t code_point);

// Python's str.isspace.
bool IsSpace(char32_t code_point);

char32_t ToUpper(char32_t code_point);
char32_t ToLower(char32_t code_point);

// Normalization form C of valid text.
std::string ToNfc(std::string_view text);

}  // namespace caravan::text
