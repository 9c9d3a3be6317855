#include "cli/command.h"

namespace caravan::cli {
namespace {

template <class T>
Status Store(const StatusOr<T>& parsed, T& target) {
  if (parsed.ok()) target = *parsed;
  return parsed.status();
}

}  // namespace

bool Options::Option::TakesPath() const {
  const std::string& value = placeholder.empty() ? names : placeholder;
  return value.ends_with("FILE") || value.ends_with("MODEL") || value == "DIR" || value == "PATH";
}

void Options::AddSwitch(std::string names, bool& target, std::string help) {
  const auto set = [&target](const std::string& text) { return Store(ParseBool(text), target); };
  AddCustom(std::move(names), "", set, std::move(help), Kind::kSwitch);
}

void Options::AddCustom(std::string names, std::string placeholder, Setter set, std::string help, Kind kind) {
  options_.push_back({std::move(names), std::move(placeholder), std::move(help), group_, kind, std::move(set)});
}

Status Options::Read(const std::string& text, std::string& target) {
  target = text;
  return OkStatus();
}

Status Options::Read(const std::string& text, int64_t& target) { return Store(ParseInteger<int64_t>(text), target); }
Status Options::Read(const std::string& text, uint64_t& target) { return Store(ParseInteger<uint64_t>(text), target); }

}  // namespace caravan::cli
