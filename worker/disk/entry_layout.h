// Describes the entries of one folder, so that a worker with a different range of layers can read its own layers from
// them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/step.h"

namespace caravan::worker {

struct EntryLayout {
  // One layer's page or state.
  struct Piece {
    int layer = 0;
    proto::CacheOrder::Part part = proto::CacheOrder::Part::kPage;
    int64_t bytes = 0;

    bool operator==(const Piece&) const = default;
  };

  // Returns nullopt unless `text` is exactly what ToString writes.
  static std::optional<EntryLayout> Parse(const std::string& text);
  std::string ToString() const;

  // Returns whether the two layouts store the same bits for any layer that both have.
  bool IsCompatibleWith(const EntryLayout& other) const;

  // Returns the size of an entry's content.
  int64_t Bytes(proto::CacheOrder::Part part) const;
  std::optional<int64_t> OffsetOf(const Piece& piece) const;

  std::string kind;                 // one line with all else that the bits depend on
  std::vector<int64_t> file_times;  // each checkpoint file's modification time; 0 if the worker lacks it
  std::vector<Piece> pieces;        // an entry holds the pieces of its part, in this order
};

}  // namespace caravan::worker
