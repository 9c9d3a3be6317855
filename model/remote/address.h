// Turns hf:// and https:// addresses into remote folders, by the Hugging Face hub's conventions and variables.
#pragma once

#include <string_view>

#include "model/remote/remote_folder.h"

namespace caravan {

// Asks the hub for a repository's files, unless an earlier download has pinned its revision. The address of one of the
// hub's own web pages or files counts as the hf:// address of the same thing.
StatusOr<RemotePath> OpenAddress(std::string_view address, const ProgressCallback& progress = {});

// The top of the cache.
StatusOr<std::filesystem::path> DownloadsFolder();

// As HubVariables in source.h.
StatusOr<std::vector<std::string>> VariablesFor(std::string_view address);

}  // namespace caravan
