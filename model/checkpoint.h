// A checkpoint's files and the model that their headers describe.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files/file_header.h"
#include "base/status.h"
#include "model/memory/range_set.h"
#include "model/metadata.h"
#include "model/model.h"

namespace caravan::model {

class Folder;
struct ExportMap;

struct CheckpointFile {
  std::filesystem::path path;  // or its address, for a checkpoint that was not downloaded
  int64_t size = 0;
  std::string name;  // within the folder

  // A file whose mtime changes when the weights do, and not when more of them are downloaded. Usually `path`.
  std::filesystem::path mtime_path;

  // Set if only these bytes of `path` may be used, since the rest may not have been downloaded.
  std::optional<RangeSet> held;
};

// Where a tokenizer and its chat template are to be read from.
struct TokenizerSource {
  // A GGUF's first part; otherwise the folder that may hold tokenizer.json, tiktoken.model, tokenizer_config.json,
  // chat_template.jinja, generation_config.json and config.json.
  std::filesystem::path path;
  std::shared_ptr<const Metadata> gguf;  // null for a folder
};

// Immutable, and so thread-safe.
class Checkpoint {
 public:
  // `path` is a GGUF file (any part of a split set), a safetensors file, or a folder with exactly one checkpoint.
  // Reads no weights. On success every Weight lies within its file, in a known format, with the shape that the
  // configuration implies. `supplied` stands in for files that are absent here; one that is absent and not supplied
  // fails with kNotFound.
  static StatusOr<Checkpoint> Open(const std::filesystem::path& path, std::span<const FileHeader> supplied = {});

  // The same, within any folder: `name` is a file, a subfolder that ends in '/', or empty. Also fills `export_map`,
  // unless it is null.
  static StatusOr<Checkpoint> Open(const Folder& folder, const std::string& name,
                                   std::span<const FileHeader> supplied = {}, ExportMap* export_map = nullptr);

  // The same files, as a model that has only the first `tokens` of the vocabulary.
  Checkpoint WithFirstTokens(int tokens) const;

  // The same, with other files in the place of its own, and known to workers as `address`.
  Checkpoint Cached(std::string address, std::vector<CheckpointFile> files, std::filesystem::path tokenizer) &&;

  // What a worker passes to OpenShare (source.h): an absolute path, or an address that names one revision.
  const std::string& address() const { return address_; }

  const Model& model() const { return model_; }

  // Indexed by Extent::file.
  const std::vector<CheckpointFile>& files() const { return files_; }

  // A hash of the configuration, the headers and a sample of the weights. Equal for copies of one checkpoint,
  // whatever their paths, and however much of them is here. Only OpenHeaders takes no samples, and gives another.
  uint64_t fingerprint() const { return fingerprint_; }

  const TokenizerSource& tokenizer_source() const { return tokenizer_source_; }

 private:
  Checkpoint() = default;

  std::string address_;
  Model model_;
  std::vector<CheckpointFile> files_;
  uint64_t fingerprint_ = 0;
  TokenizerSource tokenizer_source_;
};

// Takes the same paths as Checkpoint::Open, and also a folder that holds a tokenizer and no weights.
StatusOr<TokenizerSource> FindTokenizerSource(const std::filesystem::path& path);
StatusOr<TokenizerSource> FindTokenizerSource(const Folder& folder, const std::string& name);

// The names of the checkpoint's files of weights that this machine lacks. Reads no header.
StatusOr<std::vector<std::string>> AbsentFiles(const std::filesystem::path& path);

// The headers of the files that this machine has, for a machine that lacks them: those in `names`, or else all.
StatusOr<std::vector<FileHeader>> ExportHeaders(const std::filesystem::path& path,
                                                std::optional<std::span<const std::string>> names = {});

}  // namespace caravan::model
