#include "model/checkpoint.h"

#include <malloc.h>

#include <algorithm>

#include "model/architectures/describe.h"
#include "model/files/gguf.h"
#include "model/files/stored_checkpoint.h"
#include "model/slice.h"

namespace caravan::model {
namespace {

bool HoldsVocabulary(const Folder& folder, const std::string& subfolder) {
  return std::ranges::any_of(kVocabularyFiles, [&](const char* file) { return folder.Size(subfolder + file).ok(); });
}

}  // namespace

StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& path, std::span<const FileHeader> supplied) {
  const LocalPath local(path);
  return Open(local.folder, local.name, supplied);
}

StatusOr<Checkpoint> Checkpoint::Open(const Folder& folder, const std::string& name,
                                      std::span<const FileHeader> supplied, ExportMap* export_map) {
  Checkpoint checkpoint;
  {
    ASSIGN_OR_RETURN(const StoredCheckpoint stored, StoredCheckpoint::Read(folder, name, supplied));
    ASSIGN_OR_RETURN(checkpoint.model_, DescribeModel(stored, export_map));
    for (const StoredFile& file : stored.files) {
      const std::string path = folder.Locate(file.name);
      checkpoint.files_.push_back({.path = path, .size = file.size, .name = file.name, .mtime_path = path});
    }
    const std::filesystem::path& first = checkpoint.files_.front().path;
    checkpoint.address_ = folder.IsLocal() ? absolute(first) : first;
    checkpoint.fingerprint_ = stored.fingerprint;
    checkpoint.tokenizer_source_ = stored.entry.container == Container::kGguf
                                       ? TokenizerSource{stored.LocateWeights(), stored.config}
                                       : TokenizerSource{folder.Locate(stored.entry.subfolder)};
  }
  // The list of tensors can take 100 MB in small pieces, which would otherwise count against a worker's budget.
  malloc_trim(0);
  return checkpoint;
}

Checkpoint Checkpoint::WithFirstTokens(int tokens) const {
  Checkpoint checkpoint = *this;
  Model& model = checkpoint.model_;
  model.vocabulary = std::min(tokens, model.vocabulary);
  model.embedding = RowsOf(model.embedding, {0, model.vocabulary});
  model.head = RowsOf(model.head, {0, model.vocabulary});
  return checkpoint;
}

Checkpoint Checkpoint::Cached(std::string address, std::vector<CheckpointFile> files,
                              std::filesystem::path tokenizer) && {
  address_ = std::move(address);
  files_ = std::move(files);
  tokenizer_source_.path = std::move(tokenizer);
  return std::move(*this);
}

StatusOr<TokenizerSource> FindTokenizerSource(const std::filesystem::path& path) {
  const LocalPath local(path);
  return FindTokenizerSource(local.folder, local.name);
}

StatusOr<TokenizerSource> FindTokenizerSource(const Folder& folder, const std::string& name) {
  const size_t file_at = name.rfind('/') + 1;
  if (std::ranges::count(kVocabularyFiles, name.substr(file_at)) > 0) {
    return TokenizerSource{folder.Locate(name.substr(0, file_at))};
  }
  const StatusOr<Entry> entry = FindEntry(folder, name);
  if (!entry.ok()) {
    if (HoldsVocabulary(folder, name)) return TokenizerSource{folder.Locate(name)};
    return entry.status();
  }
  if (entry->container == Container::kSafetensors) return TokenizerSource{folder.Locate(entry->subfolder)};
  const std::string place = folder.Locate(entry->name());
  ASSIGN_OR_RETURN(const ByteSource source, OpenSource(folder, entry->name()));
  StatusOr<Metadata> keys = ReadGgufMetadata(source);
  RETURN_IF_ERROR(At(place, keys.status()));
  return TokenizerSource{place, std::make_shared<Metadata>(*std::move(keys))};
}

StatusOr<std::vector<std::string>> AbsentFiles(const std::filesystem::path& path) {
  const LocalPath local(path);
  ASSIGN_OR_RETURN(const Entry entry, FindEntry(local.folder, local.name));
  ASSIGN_OR_RETURN(std::vector<std::string> files, ListWeightFiles(local.folder, entry));
  std::erase_if(files, [&](const std::string& file) {
    return !absl::IsNotFound(local.folder.Size(entry.subfolder + file).status());
  });
  return files;
}

StatusOr<std::vector<FileHeader>> ExportHeaders(const std::filesystem::path& path,
                                                std::optional<std::span<const std::string>> names) {
  const LocalPath local(path);
  ASSIGN_OR_RETURN(const Entry entry, FindEntry(local.folder, local.name));
  ASSIGN_OR_RETURN(const std::vector<std::string> files, ListWeightFiles(local.folder, entry));
  std::vector<FileHeader> headers;
  for (const std::string& file : files) {
    if (names && std::ranges::count(*names, file) == 0) continue;
    StatusOr<FileHeader> header = ReadFileHeader(local.folder, entry, file);
    if (absl::IsNotFound(header.status())) continue;
    ASSIGN_OR_RETURN(headers.emplace_back(), std::move(header));
  }
  return headers;
}

}  // namespace caravan::model
