// Which files of a folder make up a checkpoint.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/files/folder.h"
#include "model/files/header.h"

namespace caravan::model {

// The files beside the weights of a safetensors checkpoint. Only config.json is required.
inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kQuantizationFile = "hf_quant_config.json";
inline constexpr const char* kVocabularyFiles[] = {"tokenizer.json", "tiktoken.model"};
inline constexpr const char* kTokenizerSettingsFiles[] = {"tokenizer_config.json", "special_tokens_map.json",
                                                          "chat_template.jinja", "generation_config.json"};

// A checkpoint's entry point: its only weight file, the first part of a split GGUF, or the index of its safetensors
// shards.
struct Entry {
  Container container = Container::kGguf;
  std::string subfolder;  // empty, or ending in '/'
  std::string file;

  std::string name() const { return subfolder + file; }
  bool IsIndex() const { return file.ends_with(".index.json"); }
};

// Finds a checkpoint's entry. `name` is any of its files, or a subfolder (empty, or ending in '/') with exactly one
// checkpoint.
StatusOr<Entry> FindEntry(const Folder& folder, const std::string& name);

// Lists the weight files, whether or not they exist, relative to the entry's subfolder.
StatusOr<std::vector<std::string>> ListWeightFiles(const Folder& folder, const Entry& entry);

// Returns the file name without its extension and part number.
std::string StemOf(const Entry& entry);

// The result reads from `folder`, which must outlive it.
StatusOr<ByteSource> OpenSource(const Folder& folder, const std::string& name);

}  // namespace caravan::model
