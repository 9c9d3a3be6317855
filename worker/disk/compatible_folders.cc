#include "worker/disk/compatible_folders.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace caravan::worker {

CompatibleFolders::CompatibleFolders(const EntryFolder& own, EntryLayout layout) : layout_(std::move(layout)) {
  for (EntryFolder& folder : own.Others()) {
    std::optional<EntryLayout> theirs = EntryLayout::Parse(folder.ReadLayout());
    if (!theirs || !theirs->IsCompatibleWith(layout_)) continue;
    if (std::ranges::find_first_of(theirs->pieces, layout_.pieces) == theirs->pieces.end()) continue;
    Source& source = sources_.emplace_back(Source{std::move(folder), *std::move(theirs)});
    for (const EntryFile& file : source.folder.List()) source.stamps[file.name.key] = file.name.stamp;
  }
}

std::optional<std::vector<CompatibleFolders::Source*>> CompatibleFolders::Sources(const EntryName& name,
                                                                                  proto::CacheOrder::Part part) {
  std::vector<Source*> candidates;
  for (Source& source : sources_) {
    const auto found = source.stamps.find(name.key);
    if (found == source.stamps.end() || (name.stamp != 0 && name.stamp != found->second)) continue;
    // Another worker may have evicted the file since it was listed.
    if (source.folder.Touch({name.key, found->second}, std::filesystem::file_time_type::clock::now())) {
      candidates.push_back(&source);
    } else {
      source.stamps.erase(found);
    }
  }
  std::vector<Source*> sources;
  for (const EntryLayout::Piece& piece : layout_.pieces) {
    if (piece.part != part) continue;
    const auto candidate =
        std::ranges::find_if(candidates, [&](Source* source) { return source->layout.OffsetOf(piece).has_value(); });
    if (candidate == candidates.end()) return std::nullopt;
    sources.push_back(*candidate);
  }
  return sources;
}

bool CompatibleFolders::Find(const EntryName& name, proto::CacheOrder::Part part) {
  return Sources(name, part).has_value();
}

bool CompatibleFolders::Load(const EntryName& name, proto::CacheOrder::Part part, std::span<std::byte> content) {
  const std::optional<std::vector<Source*>> sources = Sources(name, part);
  if (!sources) return false;
  std::map<Source*, std::vector<EntryFolder::Excerpt>> excerpts;
  for (auto next = sources->begin(); const EntryLayout::Piece& piece : layout_.pieces) {
    if (piece.part != part) continue;
    Source* source = *next++;
    excerpts[source].push_back({source->layout.OffsetOf(piece).value_or(0), content.first(piece.bytes)});
    content = content.subspan(piece.bytes);
  }
  for (auto& [source, wanted] : excerpts) {
    std::ranges::sort(wanted, {}, &EntryFolder::Excerpt::offset);
    read_bytes_ += source->layout.Bytes(part);
    const Status status =
        source->folder.Read({name.key, source->stamps.at(name.key)}, source->layout.Bytes(part), wanted);
    if (status.ok()) continue;
    Log(kDiskLogLevel, "{}; its tokens are computed again", Message(status));
    source->stamps.erase(name.key);
    return false;
  }
  return true;
}

}  // namespace caravan::worker
