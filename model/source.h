// Finds the checkpoint that a user names: a path, an https:// address, or hf://OWNER/REPO[@REVISION][/PATH].
// Honours HF_TOKEN, HF_ENDPOINT, HF_HOME and HF_HUB_OFFLINE. What was downloaded once needs no network again.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "base/progress.h"
#include "base/status.h"
#include "model/checkpoint.h"
#include "model/files/folder.h"

namespace caravan {

// Whether `model` is an address, and so not relative to any folder.
bool IsRemoteModel(std::string_view model);

// A path for Checkpoint::Open, after downloading what is not yet in the cache. Several processes may fetch one model
// at once. By default, progress is shown on standard error.
StatusOr<std::filesystem::path> FetchModel(std::string_view model, const ProgressCallback& progress = {});

// Where a checkpoint can be read without downloading it, as Checkpoint::Open takes it.
struct ModelLocation {
  std::unique_ptr<Folder> folder;
  std::string name;
};
StatusOr<ModelLocation> LocateModel(std::string_view model);

// Downloads no weights: reads the headers from the cache, or else from the server.
StatusOr<Checkpoint> OpenHeaders(std::string_view model);

// Downloads no weights: only a GGUF's header, or the tokenizer's own files.
StatusOr<TokenizerSource> FetchTokenizer(std::string_view model);

}  // namespace caravan
