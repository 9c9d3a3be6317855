// A subcommand of `caravan`. To add one, write cli/commands/NAME.cc and give it a line in cli/commands/commands.inc.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/parse.h"
#include "base/status.h"

namespace caravan::cli {

// The options that a command accepts. The target variables must outlive this object, and keep their values unless the
// user sets them.
class Options {
 public:
  using Setter = std::function<Status(const std::string& text)>;

  enum class Kind { kOptional, kRequired, kSwitch };

  struct Option {
    std::string names;        // such as "-n,--max-new-tokens"; a name without dashes, such as "FILE", is positional
    std::string placeholder;  // what the help calls its value
    std::string help;
    std::string group;  // its heading in the help
    Kind kind = Kind::kOptional;
    Setter set;

    // Whether the help calls its value a FILE, MODEL, DIR or PATH. If so, "~" is expanded before `set` sees it.
    bool TakesPath() const;
  };

  // T is std::string, int64_t or uint64_t, or a std::optional of one.
  template <class T>
  void Add(const std::string& names, const std::string& placeholder, T& target, const std::string& help,
           Kind kind = Kind::kOptional) {
    AddCustom(
        names, placeholder, [&target](const std::string& text) { return Read(text, target); }, help, kind);
  }

  // `parse` takes the text and returns a StatusOr of the target's type.
  template <class T, class Parse>
  void AddParsed(const std::string& names, const std::string& placeholder, T& target, Parse parse,
                 const std::string& help) {
    const auto set = [&target, parse](const std::string& text) -> Status {
      ASSIGN_OR_RETURN(target, parse(text));
      return OkStatus();
    };
    AddCustom(names, placeholder, set, help);
  }

  // Adds an integer option from `min_value` through `max_value`. T is int or std::optional<int>.
  template <class T>
  void AddInteger(const std::string& names, T& target, int min_value, int max_value, const std::string& help) {
    AddParsed(
        names, "N", target, [=](const std::string& text) { return ParseInteger(text, min_value, max_value); }, help);
  }

  // Adds an option that takes no value.
  void AddSwitch(std::string names, bool& target, std::string help);

  // `set` is called with the last value given. Its failure is reported under the option's name.
  void AddCustom(std::string names, std::string placeholder, Setter set, std::string help, Kind kind = Kind::kOptional);

  // Sets the help's heading for the options that are added from now on.
  void StartGroup(std::string group) { group_ = std::move(group); }

  const std::vector<Option>& all() const { return options_; }

 private:
  static Status Read(const std::string& text, std::string& target);
  static Status Read(const std::string& text, int64_t& target);
  static Status Read(const std::string& text, uint64_t& target);

  template <class T>
  static Status Read(const std::string& text, std::optional<T>& target) {
    return Read(text, target.emplace());
  }

  std::vector<Option> options_;
  std::string group_ = "Options";
};

class Command {
 public:
  virtual ~Command() = default;

  // Binds options to members. It is called for every command at each start, so it must do nothing else.
  virtual void Declare(Options& options) = 0;

  // A failure is printed on standard error as "caravan: MESSAGE", with exit status 1. kCancelled stands for the user's
  // own Ctrl-C: nothing is printed, and the status is 130. Logging has been started, and SIGPIPE is left as it was.
  virtual Status Run() = 0;
};

#define CARAVAN_COMMAND(factory, name, log_level, summary) std::unique_ptr<Command> factory();
#include "cli/commands/commands.inc"
#undef CARAVAN_COMMAND

}  // namespace caravan::cli
