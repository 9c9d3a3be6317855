#include "worker/disk/entry_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <string_view>

namespace caravan::worker {
namespace {

using enum proto::CacheOrder::Part;

constexpr std::string_view kFirstLine = "caravan prompt cache layout 1";
constexpr int64_t kMaxPieceBytes = int64_t{1} << 32;

}  // namespace

std::string EntryLayout::ToString() const {
  std::string text = fmt::format("{}\n{}\n{}\n", kFirstLine, kind, fmt::join(file_times, " "));
  for (const auto& [layer, part, bytes] : pieces) {
    text += fmt::format("{} {} {}\n", layer, part == kPage ? "page" : "state", bytes);
  }
  return text;
}

std::optional<EntryLayout> EntryLayout::Parse(const std::string& text) {
  EntryLayout layout;
  std::istringstream lines(text);
  std::string word;
  std::getline(lines, word);
  std::getline(lines, layout.kind);
  std::getline(lines, word);
  std::istringstream times(word);
  for (int64_t time = 0; times >> time;) layout.file_times.push_back(time);
  for (Piece piece; lines >> piece.layer >> word >> piece.bytes && piece.bytes >= 0 && piece.bytes <= kMaxPieceBytes;) {
    piece.part = word == "page" ? kPage : kSlot;
    layout.pieces.push_back(piece);
  }
  return layout.ToString() == text ? std::optional(layout) : std::nullopt;
}

bool EntryLayout::IsCompatibleWith(const EntryLayout& other) const {
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == 0 || b == 0; };
  return kind == other.kind && std::ranges::equal(file_times, other.file_times, agree);
}

int64_t EntryLayout::Bytes(proto::CacheOrder::Part part) const {
  int64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.part == part ? piece.bytes : 0;
  return bytes;
}

std::optional<int64_t> EntryLayout::OffsetOf(const Piece& piece) const {
  int64_t offset = 0;
  for (const Piece& other : pieces) {
    if (other == piece) return offset;
    offset += other.part == piece.part ? other.bytes : 0;
  }
  return std::nullopt;
}

}  // namespace caravan::worker
