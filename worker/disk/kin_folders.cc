#include "worker/disk/kin_folders.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace caravan {

KinFolders::KinFolders(const EntryFolder& own, EntryLayout layout) : layout_(std::move(layout)) {
  for (EntryFolder& folder : own.Others()) {
    std::optional<EntryLayout> theirs = EntryLayout::Parse(folder.ReadLayout());
    if (!theirs || !theirs->IsKinOf(layout_)) continue;
    if (std::ranges::find_first_of(theirs->pieces, layout_.pieces) == theirs->pieces.end()) continue;
    Kin& kin = kin_.emplace_back(Kin{std::move(folder), *std::move(theirs)});
    for (const EntryFile& file : kin.folder.List()) kin.stamps[file.name.key] = file.name.stamp;
  }
}

std::optional<std::vector<KinFolders::Kin*>> KinFolders::Sources(const EntryName& name, CacheOrder::Part part) {
  std::vector<Kin*> holders;
  for (Kin& kin : kin_) {
    const auto found = kin.stamps.find(name.key);
    if (found == kin.stamps.end() || (name.stamp != 0 && name.stamp != found->second)) continue;
    // Whoever keeps that folder within its bounds may have removed the file.
    if (kin.folder.Touch({name.key, found->second}, std::filesystem::file_time_type::clock::now())) {
      holders.push_back(&kin);
    } else {
      kin.stamps.erase(found);
    }
  }
  std::vector<Kin*> sources;
  for (const EntryLayout::Piece& piece : layout_.pieces) {
    if (piece.part != part) continue;
    const auto holder =
        std::ranges::find_if(holders, [&](Kin* kin) { return kin->layout.OffsetOf(piece).has_value(); });
    if (holder == holders.end()) return std::nullopt;
    sources.push_back(*holder);
  }
  return sources;
}

bool KinFolders::Find(const EntryName& name, CacheOrder::Part part) { return Sources(name, part).has_value(); }

bool KinFolders::Load(const EntryName& name, CacheOrder::Part part, std::span<std::byte> content) {
  const std::optional<std::vector<Kin*>> sources = Sources(name, part);
  if (!sources) return false;
  std::map<Kin*, std::vector<EntryFolder::Excerpt>> excerpts;
  for (auto source = sources->begin(); const EntryLayout::Piece& piece : layout_.pieces) {
    if (piece.part != part) continue;
    Kin* kin = *source++;
    excerpts[kin].push_back({kin->layout.OffsetOf(piece).value_or(0), content.first(piece.bytes)});
    content = content.subspan(piece.bytes);
  }
  for (auto& [kin, wanted] : excerpts) {
    std::ranges::sort(wanted, {}, &EntryFolder::Excerpt::offset);
    read_bytes_ += kin->layout.Bytes(part);
    const Status status = kin->folder.Read({name.key, kin->stamps.at(name.key)}, kin->layout.Bytes(part), wanted);
    if (status.ok()) continue;
    Log(kDiskTrouble, "{}; its tokens are computed again", Message(status));
    kin->stamps.erase(name.key);
    return false;
  }
  return true;
}

}  // namespace caravan
