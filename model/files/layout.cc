#include "model/files/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>

#include "model/files/safetensors.h"

namespace caravan::model {
namespace {

constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr size_t kMaxListed = 40;

// A name such as NAME-00002-of-00009.gguf. In Moonshot's checkpoints the count has six digits.
struct PartName {
  std::string stem;
  int count = 0;
  std::string ending;  // from "-of-"

  static std::optional<PartName> Parse(const std::string& file) {
    constexpr size_t kNumberBytes = 6;
    const size_t of = file.rfind("-of-");
    if (of == std::string::npos || of < kNumberBytes) return std::nullopt;
    char number[6] = {}, count[7] = {}, dot = 0;
    if (std::sscanf(&file[of - kNumberBytes], "-%5[0-9]-of-%6[0-9]%c", number, count, &dot) != 3 || dot != '.' ||
        std::stoi(count) == 0) {
      return std::nullopt;
    }
    return PartName{file.substr(0, of - kNumberBytes), std::stoi(count), file.substr(of)};
  }

  std::string Part(int index) const { return fmt::format("{}-{:05}{}", stem, index + 1, ending); }
};

Entry EntryOf(const std::string& name) {
  const size_t file_at = name.rfind('/') + 1;
  Entry entry{.subfolder = name.substr(0, file_at), .file = name.substr(file_at)};
  if (entry.file.ends_with(".safetensors") || entry.IsIndex()) entry.container = Container::kSafetensors;
  if (const std::optional<PartName> part = PartName::Parse(entry.file)) entry.file = part->Part(0);
  return entry;
}

// Image encoders and importance matrices are GGUF files too.
bool IsGgufModel(const std::string& file) {
  return file.ends_with(".gguf") && file.find("mmproj") == std::string::npos && !file.starts_with("imatrix") &&
         !file.ends_with("imatrix.gguf");
}

StatusOr<bool> HoldsModel(const Folder& folder, const Entry& entry) {
  if (entry.container == Container::kGguf || entry.IsIndex() || PartName::Parse(entry.file)) return true;
  ASSIGN_OR_RETURN(const ByteSource source, OpenSource(folder, entry.name()));
  const StatusOr<Header> header = ReadSafetensorsHeader(source);
  RETURN_IF_ERROR(At(folder.Locate(entry.name()), header.status()));
  return header->bytes.find("embed_tokens") != std::string::npos;
}

StatusOr<std::map<std::string, Entry>> ListCandidates(const Folder& folder, const std::string& subfolder) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, folder.List(subfolder));
  std::ranges::sort(names);
  std::map<std::string, Entry> candidates;
  for (const std::string& name : names) {
    const Entry entry = EntryOf(name);
    const bool indexed = std::ranges::binary_search(names, entry.subfolder + kIndexFile);
    if (IsGgufModel(entry.file) || entry.file == kIndexFile || (entry.file.ends_with(".safetensors") && !indexed)) {
      candidates.emplace(entry.name(), entry);
    }
  }
  // The subfolders of a safetensors checkpoint hold only by-products, such as training snapshots.
  const auto is_below = [&](const auto& item) { return item.second.subfolder != subfolder; };
  if (std::ranges::any_of(candidates, [&](const auto& item) {
        return item.second.container == Container::kSafetensors && !is_below(item);
      })) {
    std::erase_if(candidates, is_below);
  }
  return candidates;
}

StatusOr<Entry> FindOnlyEntry(const Folder& folder, const std::string& subfolder) {
  ASSIGN_OR_RETURN(const auto candidates, ListCandidates(folder, subfolder));
  std::vector<std::string> found;
  for (const auto& [name, entry] : candidates) {
    ASSIGN_OR_RETURN(const bool is_model, candidates.size() == 1 ? true : HoldsModel(folder, entry));
    if (is_model) found.push_back(name);
  }
  if (found.size() == 1) return candidates.at(found[0]);
  if (found.empty()) {
    return Error(StatusCode::kNotFound, "{} holds no checkpoint: Caravan reads .gguf and .safetensors files",
                 folder.Locate(subfolder));
  }
  std::string list;
  for (size_t i = 0; i < std::min(found.size(), kMaxListed); ++i) list += "\n  " + folder.Locate(found[i]);
  return Invalid("{} holds {} checkpoints; name one of them:{}{}", folder.Locate(subfolder), found.size(), list,
                 found.size() > kMaxListed ? "\n  ..." : "");
}

}  // namespace

StatusOr<Entry> FindEntry(const Folder& folder, const std::string& name) {
  Entry entry = EntryOf(name);
  if (entry.file.empty() || entry.file == kConfigFile) return FindOnlyEntry(folder, entry.subfolder);
  if (entry.container == Container::kSafetensors && PartName::Parse(entry.file)) {
    const StatusOr<int64_t> index = folder.Size(entry.subfolder + kIndexFile);
    if (!absl::IsNotFound(index.status())) entry.file = kIndexFile;
  }
  return entry;
}

StatusOr<std::vector<std::string>> ListWeightFiles(const Folder& folder, const Entry& entry) {
  if (entry.IsIndex()) {
    ASSIGN_OR_RETURN(const std::string index, folder.ReadAll(entry.name(), kMaxHeaderBytes));
    StatusOr<std::vector<std::string>> shards = ReadShardNames(index);
    RETURN_IF_ERROR(At(folder.Locate(entry.name()), shards.status()));
    return shards;
  }
  const std::optional<PartName> part = PartName::Parse(entry.file);
  std::vector<std::string> files = {entry.file};
  while (part && std::ssize(files) < part->count) files.push_back(part->Part(static_cast<int>(files.size())));
  return files;
}

std::string StemOf(const Entry& entry) {
  const std::optional<PartName> part = PartName::Parse(entry.file);
  return part ? part->stem : std::filesystem::path(entry.file).stem().string();
}

StatusOr<ByteSource> OpenSource(const Folder& folder, const std::string& name) {
  ASSIGN_OR_RETURN(const int64_t size, folder.Size(name));
  return ByteSource{size, [&folder, name](int64_t offset, int64_t bytes) { return folder.Read(name, offset, bytes); }};
}

}  // namespace caravan::model
