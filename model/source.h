// Finds the checkpoint that a user names: a path, an https:// address, or hf://OWNER/REPO[@REVISION][/PATH].
// Honours HF_TOKEN, HF_ENDPOINT, HF_HOME and HF_HUB_OFFLINE. What was downloaded once needs no network again.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/progress.h"
#include "base/status.h"
#include "model/checkpoint.h"
#include "model/files/folder.h"

namespace caravan::model {

// Returns whether `model` is an hf:// address or a URL, rather than a path.
bool IsRemoteModel(std::string_view model);

// Downloads what is not yet in the cache, and returns a path for Checkpoint::Open. Several processes may fetch one
// model at once. By default, progress is shown on standard error.
StatusOr<std::filesystem::path> FetchModel(std::string_view model, const ProgressCallback& progress = {});

// For a coordinator. Pins the revision, and caches the headers and the tokenizer but no weights. The result has the
// fingerprint and the address() that its workers need. Also opens a path.
StatusOr<Checkpoint> PinModel(std::string_view model, const ProgressCallback& progress = {});

// For a worker. Opens the checkpoint that has `fingerprint`. Only the weights that `spec` needs are guaranteed to be
// present. `model` is a coordinator's Checkpoint::address(), or the node's own path.
//
// For a remote model, downloads the byte ranges that the cache lacks. Several workers may do so at once. For a path
// that does not exist, uses what `caravan pull FILE` has staged. `supplied` is as in Checkpoint::Open.
//
// `progress` is called only while something is being fetched, and then at least every second. Its total grows, and its
// count may stand still for minutes, while a rate limit is waited out. A download that is stuck fails by itself.
StatusOr<Checkpoint> OpenShare(std::string_view model, uint64_t fingerprint, const StageSpec& spec,
                               std::span<const FileHeader> supplied = {}, const ProgressCallback& progress = {});

// Returns the byte ranges that a stage reads from each of the checkpoint's files.
StatusOr<std::vector<RangeSet>> RangesOfShare(const Checkpoint& checkpoint, const StageSpec& spec);

// Returns NAME=VALUE for each environment variable that another machine needs to fetch `model` as this one would, and
// none for a path. One may be the user's token, so keep them out of command lines and logs. HF_HOME is left to each
// machine.
StatusOr<std::vector<std::string>> HubVariables(std::string_view model);

// The arguments for Checkpoint::Open that read a checkpoint without downloading it.
struct ModelLocation {
  std::unique_ptr<Folder> folder;
  std::string name;
};
StatusOr<ModelLocation> LocateModel(std::string_view model);

// Opens a checkpoint from its headers alone, which come from the cache or else from the server.
StatusOr<Checkpoint> OpenHeaders(std::string_view model);

// Fetches only a GGUF's header or the tokenizer's own files, and no weights.
StatusOr<TokenizerSource> FetchTokenizer(std::string_view model);

}  // namespace caravan::model
