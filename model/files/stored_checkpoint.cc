#include "model/files/stored_checkpoint.h"

#include <xxhash.h>

#include <algorithm>

#include "base/parallel_job.h"
#include "model/files/safetensors.h"

namespace caravan::model {
namespace {

constexpr int64_t kMaxConfigBytes = 16 << 20;
constexpr size_t kReaderThreads = 8;
constexpr int64_t kSamples = 4;
constexpr int64_t kSampleBytes = 4096;

uint64_t Hash(std::string_view bytes, uint64_t seed) { return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed); }

// Hashes a few samples of the weights, because fine-tunes of one model can have identical headers.
StatusOr<uint64_t> HashSamples(const ByteSource& source) {
  uint64_t hash = 0;
  const int64_t bytes = std::min(kSampleBytes, source.size);
  for (int64_t i = 1; i <= kSamples; ++i) {
    ASSIGN_OR_RETURN(const std::string sample, source.read((source.size - bytes) / kSamples * i, bytes));
    hash = Hash(sample, hash);
  }
  return hash;
}

struct Part {
  StoredFile file;
  Header header;
  uint64_t sample_hash = 0;
};

ByteSource SourceOf(const FileHeader& supplied) {
  return {supplied.size, [&supplied](int64_t offset, int64_t bytes) {
            return supplied.bytes.substr(std::min<size_t>(offset, supplied.bytes.size()), bytes);
          }};
}

StatusOr<Part> ReadPart(const Folder& folder, const Entry& entry, const std::string& file,
                        std::span<const FileHeader> supplied) {
  Part part{.file = {.name = entry.subfolder + file}};
  StatusOr<ByteSource> source = OpenSource(folder, part.file.name);
  const auto stand_in = std::ranges::find(supplied, file, &FileHeader::name);
  if (absl::IsNotFound(source.status()) && stand_in != supplied.end()) {
    source = SourceOf(*stand_in);
    part.file.present = false;
    part.sample_hash = stand_in->sample_hash;
  }
  RETURN_IF_ERROR(source.status());
  part.file.size = source->size;
  StatusOr<Header> header = ReadHeader(entry.container, *source);
  RETURN_IF_ERROR(
      At(folder.Locate(part.file.name), header.ok() ? CheckComplete(*header, source->size) : header.status()));
  part.header = *std::move(header);
  if (part.file.present && folder.IsSampled()) {
    ASSIGN_OR_RETURN(part.sample_hash, HashSamples(*source));
  }
  return part;
}

// Reads several headers at a time, since each waits on a disk or a server. On failure, returns the error of the
// earliest file.
StatusOr<std::vector<Part>> ReadParts(const Folder& folder, const Entry& entry, std::span<const FileHeader> supplied) {
  ASSIGN_OR_RETURN(const std::vector<std::string> files, ListWeightFiles(folder, entry));
  std::vector<StatusOr<Part>> results(files.size());
  const auto read = [&](size_t i) { return (results[i] = ReadPart(folder, entry, files[i], supplied)).status(); };
  ParallelJob("reading headers", {}).Run(files.size(), kReaderThreads, read).IgnoreError();

  std::vector<Part> parts;
  for (StatusOr<Part>& result : results) {
    if (absl::IsNotFound(result.status()) && files.size() > 1) {
      return Error(StatusCode::kNotFound, "{} is missing; the checkpoint needs all {} of its parts in one folder",
                   folder.Locate(entry.subfolder + files[parts.size()]), files.size());
    }
    ASSIGN_OR_RETURN(parts.emplace_back(), std::move(result));
  }
  return parts;
}

Status CheckPlaceInSet(const std::vector<Part>& parts, int64_t index, int64_t tensor_count) {
  const Metadata& keys = parts[index].header.metadata;
  ASSIGN_OR_RETURN(const int64_t count, keys.Integer("split.count", 1));
  ASSIGN_OR_RETURN(const int64_t number, keys.Integer("split.no", 0));
  ASSIGN_OR_RETURN(const int64_t tensors, keys.Integer("split.tensors.count", tensor_count));
  // Merging a split GGUF leaves a split.count of 0.
  if (std::max<int64_t>(count, 1) != std::ssize(parts) || number != index) {
    return Invalid(
        "its header says part {} of {}, and its name part {} of {}; a set's files keep their names, "
        "which end like -00001-of-{:05}.gguf",
        static_cast<uint64_t>(number) + 1, count, index + 1, parts.size(), count);
  }
  if (tensors != tensor_count) {
    return Invalid("its set should have {} tensors, and these files have {}; they come from different sets", tensors,
                   tensor_count);
  }
  return OkStatus();
}

StatusOr<Metadata> ReadJson(const Folder& folder, const std::string& name, uint64_t& fingerprint) {
  ASSIGN_OR_RETURN(const std::string text, folder.ReadAll(name, kMaxConfigBytes));
  fingerprint = Hash(text, fingerprint);
  StatusOr<Metadata> values = Metadata::FromJson(text);
  RETURN_IF_ERROR(At(folder.Locate(name), values.status()));
  return values;
}

Status ReadGgufConfig(StoredCheckpoint& stored, std::vector<Part>& parts) {
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    RETURN_IF_ERROR(
        At(stored.folder->Locate(parts[i].file.name), CheckPlaceInSet(parts, i, std::ssize(stored.tensors))));
  }
  stored.config = std::make_shared<Metadata>(std::move(parts[0].header.metadata));
  return OkStatus();
}

Status ReadSafetensorsConfig(StoredCheckpoint& stored, const std::vector<Part>& parts) {
  const std::string& subfolder = stored.entry.subfolder;
  StatusOr<Metadata> config = ReadJson(*stored.folder, subfolder + kConfigFile, stored.fingerprint);
  if (absl::IsNotFound(config.status())) {
    return Invalid("{} is missing; safetensors weights need the model's config.json beside them",
                   stored.LocateConfig());
  }
  RETURN_IF_ERROR(config.status());
  stored.config = std::make_shared<Metadata>(*std::move(config));

  const StatusOr<Metadata> quantization = ReadJson(*stored.folder, subfolder + kQuantizationFile, stored.fingerprint);
  if (!absl::IsNotFound(quantization.status())) RETURN_IF_ERROR(quantization.status());
  Metadata::Values annotations = quantization.ok() ? quantization->values() : Metadata::Values{};
  for (const Part& part : parts)
    annotations.insert(part.header.metadata.values().begin(), part.header.metadata.values().end());
  stored.annotations = Metadata(std::move(annotations));
  return OkStatus();
}

// In the Hugging Face cache, the folder is named after a commit, and the repository's name is further up the path.
std::string NameOfFolder(const std::filesystem::path& folder) {
  std::string name;
  for (const std::filesystem::path& part : folder) {
    const std::string text = part;
    const bool commit = text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (commit || text.empty() || text == "snapshots") continue;
    name = text.starts_with("models--") ? text.substr(text.rfind("--") + 2) : text;
  }
  return name;
}

}  // namespace

StatusOr<StoredCheckpoint> StoredCheckpoint::Read(const Folder& folder, const std::string& name,
                                                  std::span<const FileHeader> supplied) {
  StoredCheckpoint stored{.folder = &folder};
  ASSIGN_OR_RETURN(stored.entry, FindEntry(folder, name));
  ASSIGN_OR_RETURN(std::vector<Part> parts, ReadParts(folder, stored.entry, supplied));
  for (Part& part : parts) {
    stored.fingerprint =
        Hash(std::exchange(part.header.bytes, {}), stored.fingerprint + part.sample_hash + part.file.size);
    for (Tensor& tensor : std::exchange(part.header.tensors, {})) {
      tensor.extent.file = static_cast<int>(stored.files.size());
      if (!IsVisionTensor(tensor.name)) stored.tensors.push_back(std::move(tensor));
    }
    stored.unsupported.Update(At(folder.Locate(part.file.name), part.header.unsupported));
    stored.files.push_back(part.file);
  }
  RETURN_IF_ERROR(stored.entry.container == Container::kGguf ? ReadGgufConfig(stored, parts)
                                                             : ReadSafetensorsConfig(stored, parts));
  return stored;
}

std::string StoredCheckpoint::Name() const {
  if (entry.container == Container::kGguf) {
    const std::string_view name = config->String(kGgufNameKey).value_or("");
    return name.empty() ? StemOf(entry) : Printable(name);
  }
  std::error_code ignored;
  return NameOfFolder(std::filesystem::absolute(LocateConfig(), ignored).lexically_normal().parent_path());
}

std::string StoredCheckpoint::LocateConfig() const {
  return entry.container == Container::kGguf ? LocateWeights() : folder->Locate(entry.subfolder + kConfigFile);
}

std::string StoredCheckpoint::LocateWeights() const { return folder->Locate(entry.name()); }

StatusOr<FileHeader> ReadFileHeader(const Folder& folder, const Entry& entry, const std::string& file) {
  ASSIGN_OR_RETURN(Part part, ReadPart(folder, entry, file, {}));
  return FileHeader{file, part.file.size, std::move(part.header.bytes), part.sample_hash};
}

}  // namespace caravan::model
