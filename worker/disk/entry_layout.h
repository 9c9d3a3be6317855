// What the entries of one folder hold, so that a worker with other layers can take its own from them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/step.h"

namespace caravan {

struct EntryLayout {
  // One layer's page or state.
  struct Piece {
    int layer = 0;
    CacheOrder::Part part = CacheOrder::Part::kPage;
    int64_t bytes = 0;

    bool operator==(const Piece&) const = default;
  };

  // Nothing if the text is not what Spell() gives.
  static std::optional<EntryLayout> Parse(const std::string& text);
  std::string Spell() const;

  // Whether the two have the same bits for any layer that both have.
  bool IsKinOf(const EntryLayout& other) const;

  // Of an entry's content.
  int64_t Bytes(CacheOrder::Part part) const;
  std::optional<int64_t> OffsetOf(const Piece& piece) const;

  std::string kind;              // one line, of all that the bits depend on but the layers and `written`
  std::vector<int64_t> written;  // the time of each of the checkpoint's files; 0 for one that the worker lacks
  std::vector<Piece> pieces;     // an entry has those of its part, in this order
};

}  // namespace caravan
