#include "cli/completion.h"

#include <absl/strings/str_split.h>

#include <algorithm>

namespace caravan::cli {
namespace {

using Option = Options::Option;

std::vector<std::string> NamesOf(const Option& option) { return absl::StrSplit(option.names, ','); }

bool IsPositional(const Option& option) { return !option.names.starts_with('-'); }

const Option* FindWithValue(const Options& options, const std::string& name) {
  const auto found = std::ranges::find_if(options.all(), [&](const Option& option) {
    return !IsPositional(option) && option.kind != Options::Kind::kSwitch &&
           std::ranges::count(NamesOf(option), name) > 0;
  });
  return found == options.all().end() ? nullptr : &*found;
}

}  // namespace

Completions Complete(std::span<const CommandSyntax> commands, std::span<const std::string> words) {
  if (words.empty()) return {};
  const std::string& typed = words.back();
  Completions found;
  const auto offer = [&](std::string_view word, std::string_view meaning) {
    if (word.starts_with(typed)) found.lines.push_back(fmt::format("{}\t{}", word, meaning));
  };

  if (words.size() == 1) {
    for (const CommandSyntax& command : commands) offer(command.name, command.summary);
    offer("--help", "List the commands");
    offer("--version", "Show the version");
    return found;
  }
  const auto command = std::ranges::find(commands, words[0], &CommandSyntax::name);
  if (command == commands.end()) return {};
  const Options& options = command->options;

  // Bash splits --name=value into three words, while zsh and fish keep it as one.
  const std::string& before = words[words.size() - (words[words.size() - 2] == "=" ? 3 : 2)];
  const bool joined = typed.starts_with("--") && typed.find('=') != std::string::npos;
  if (const Option* option = FindWithValue(options, joined ? typed.substr(0, typed.find('=')) : before)) {
    if (option->placeholder == "BOOL") {
      offer("true", "");
      offer("false", "");
    }
    found.paths = option->TakesPath();
    return found;
  }

  const auto takes_file = [](const Option& option) { return IsPositional(option) && option.TakesPath(); };
  if (!typed.starts_with('-') && std::ranges::any_of(options.all(), takes_file)) return {.paths = true};
  for (const Option& option : options.all()) {
    if (!IsPositional(option)) offer(NamesOf(option).back(), option.help);
  }
  offer("--help", "List the options");
  return found;
}

}  // namespace caravan::cli
