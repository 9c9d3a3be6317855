// Reads a string of some language byte by byte, in one of the ways that strings are spelled.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "coordinator/text/grammar/automaton.h"

namespace caravan::text::grammar {

enum class Spelling : uint8_t {
  kRaw,        // UTF-8
  kJson,       // the inside of a JSON string
  kPlainJson,  // the same with only the escapes that are needed, so that each string has one spelling
};

// A position in a lexeme.
struct Cursor {
  int state = 0;
  int length = 0;    // in whole characters
  int shortest = 0;  // the least length at which the string can end, once a byte has been read
  uint8_t pending_size = 0;
  std::array<char, 11> pending_bytes{};

  // The bytes that have been read of an unfinished character.
  std::string_view pending() const { return {pending_bytes.data(), pending_size}; }
};

// The `closer` of a lexeme that only a control token can follow. No UTF-8 text has this byte.
inline constexpr char kNoByte = '\xFF';

// A terminal of the grammar: any string of a language.
struct Lexeme {
  Language language;
  Spelling spelling = Spelling::kRaw;
  std::optional<char> closer;  // the only byte that can follow, if that is known; it makes masks quicker

  // Returns false if no string of the language goes on with this byte.
  bool Advance(Cursor& cursor, char byte) const {
    return AdvanceAtAnyLength(cursor, byte) && cursor.shortest <= language.max;
  }
  bool CanEnd(const Cursor& cursor) const { return CanEndAtAnyLength(cursor) && cursor.length >= language.min; }

  bool AdvanceAtAnyLength(Cursor& cursor, char byte) const;
  bool CanEndAtAnyLength(const Cursor& cursor) const {
    return cursor.pending_size == 0 && language.automaton->Accepts(cursor.state);
  }
};

// Escapes text as Spelling::kPlainJson does. The text may begin or end inside a character.
std::string SpellInJson(std::string_view text);

}  // namespace caravan::text::grammar
