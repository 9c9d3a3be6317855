// Opens hf:// and https:// addresses as remote folders, following the Hugging Face hub's conventions and environment
// variables.
#pragma once

#include <string_view>

#include "model/remote/remote_folder.h"

namespace caravan::model {

// Asks the hub for a repository's file list, unless an earlier download has pinned its revision. The URL of a page or
// file on the hub is treated as the equivalent hf:// address.
StatusOr<RemotePath> OpenAddress(std::string_view address, const ProgressCallback& progress = {});

// Returns the root of the download cache.
StatusOr<std::filesystem::path> DownloadsFolder();

// Implements HubVariables of model/source.h.
StatusOr<std::vector<std::string>> VariablesFor(std::string_view address);

}  // namespace caravan::model
