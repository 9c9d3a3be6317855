// A checkpoint's raw configuration and tensor list, before any architecture interprets them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "model/checkpoint.h"
#include "model/files/layout.h"

namespace caravan::model {

inline constexpr std::string_view kGgufNameKey = "general.name";

struct StoredFile {
  std::string name;  // relative to the folder
  int64_t size = 0;
  bool present = true;  // false if only its header was supplied
};

struct StoredCheckpoint {
  // `folder` must outlive the result. `name` is as in FindEntry. `supplied` has headers that stand in for missing
  // files.
  static StatusOr<StoredCheckpoint> Read(const Folder& folder, const std::string& name,
                                         std::span<const FileHeader> supplied = {});

  const Folder* folder = nullptr;
  Entry entry;
  std::shared_ptr<const Metadata> config;  // a GGUF's keys, or config.json
  Metadata annotations;                    // the __metadata__ of safetensors files, and hf_quant_config.json
  std::vector<StoredFile> files;
  std::vector<Tensor> tensors;  // each lies within its file
  uint64_t fingerprint = 0;
  Status unsupported;  // names the first tensor whose format Caravan cannot read

  // The model's name: a GGUF's own, or else that of its file or folder.
  std::string Name() const;

  // These return the path or URL of the configuration, of the entry file, and of one tensor's file.
  std::string LocateConfig() const;
  std::string LocateWeights() const;
  std::string Locate(const Tensor& tensor) const { return folder->Locate(files[tensor.extent.file].name); }
};

// `file` is relative to the entry's subfolder.
StatusOr<FileHeader> ReadFileHeader(const Folder& folder, const Entry& entry, const std::string& file);

}  // namespace caravan::model
