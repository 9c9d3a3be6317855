#include "cli/command.h"

namespace caravan {
namespace {

template <class T, class Parsed>
Status Store(const StatusOr<Parsed>& parsed, T& target) {
  if (parsed.ok()) target = static_cast<T>(*parsed);
  return parsed.status();
}

}  // namespace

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

Status Options::Read(const std::string& text, int& target) { return Store(ParseInteger<int>(text), target); }
Status Options::Read(const std::string& text, int64_t& target) { return Store(ParseInteger<int64_t>(text), target); }
Status Options::Read(const std::string& text, uint64_t& target) { return Store(ParseInteger<uint64_t>(text), target); }
Status Options::Read(const std::string& text, float& target) { return Store(ParseReal(text), target); }
Status Options::Read(const std::string& text, double& target) { return Store(ParseReal(text), target); }

}  // namespace caravan
