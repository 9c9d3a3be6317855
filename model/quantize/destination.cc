#include "model/quantize/destination.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/size.h"
#include "model/files/layout.h"
#include "model/quantize/partial_output.h"

namespace caravan::model::quantizer {
namespace {

namespace fs = std::filesystem;

bool IsSameFile(const fs::path& one, const fs::path& other) {
  std::error_code absent;
  return fs::equivalent(one.empty() ? "." : one, other.empty() ? "." : other, absent);
}

int64_t BytesOnDisk(const fs::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_blocks * S_BLKSIZE : 0;
}

// A folder has only one config.json, so it cannot hold two safetensors checkpoints.
Status CheckFolderIsFree(const Source& source, const Output& output) {
  const auto config = std::ranges::find(output.files, kConfigFile, &OutputFile::name);
  if (config == output.files.end()) return OkStatus();
  const fs::path folder = output.folder.empty() ? "." : output.folder;
  if (IsSameFile(folder, source.checkpoint().tokenizer_source().path)) {
    return Invalid("{} holds the input; name another folder for the output", folder.string());
  }
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    const bool weights = name.find(".safetensors") != std::string::npos && !name.starts_with(output.files[0].name);
    if (weights || (name == kConfigFile && ReadWholeFile(entry.path(), config->size).value_or("") != config->head)) {
      return Invalid("{} belongs to another checkpoint; name a new folder for the output", entry.path().string());
    }
  }
  return OkStatus();
}

}  // namespace

Status CheckDiskSpace(const fs::path& folder, int64_t bytes) {
  std::error_code error;
  fs::path existing = fs::absolute(folder.empty() ? "." : folder, error);
  while (existing.has_relative_path() && !fs::exists(existing, error)) existing = existing.parent_path();
  const fs::space_info space = fs::space(existing, error);
  if (error || std::cmp_less_equal(bytes, space.available)) return OkStatus();
  return Error(StatusCode::kResourceExhausted, "{} has {} free, and {} is needed; free some space or use another disk",
               existing.string(), FormatBytes(static_cast<int64_t>(space.available)), FormatBytes(bytes));
}

Status CheckDestination(const Source& source, const Output& output, std::span<const fs::path> inputs) {
  RETURN_IF_ERROR(CheckFolderIsFree(source, output));
  std::vector<fs::path> kept(inputs.begin(), inputs.end());
  for (const CheckpointFile& file : source.checkpoint().files()) kept.push_back(file.path);
  int64_t needed = output.Bytes();
  for (const OutputFile& file : output.files) {
    for (const fs::path& path : {output.folder / file.name, PartialPath(output, file)}) {
      std::error_code absent;
      if (!fs::exists(path, absent)) continue;
      if (!fs::is_regular_file(path, absent)) return Invalid("{} is not a file; name another output", path.string());
      if (std::ranges::any_of(kept, [&](const fs::path& input) { return IsSameFile(path, input); })) {
        return Invalid("{} is an input; name another output", path.string());
      }
    }
    needed -= BytesOnDisk(PartialPath(output, file));
  }
  return CheckDiskSpace(output.folder, needed);
}

}  // namespace caravan::model::quantizer
