// Shell completion. The scripts in cli/completion/ get their candidates from `caravan --complete WORD...`.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace caravan::cli {

struct CommandSyntax {
  std::string_view name;
  std::string_view summary;
  Options options;
};

struct Completions {
  std::vector<std::string> lines;  // each is a word, a tab and a description
  bool paths = false;              // the shell should offer files instead
};

// `words` follow the program's name. The last is being typed, and may be empty.
Completions Complete(std::span<const CommandSyntax> commands, std::span<const std::string> words);

}  // namespace caravan::cli
