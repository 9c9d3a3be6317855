// The `caravan` program: reads the command line and runs one subcommand.

#include <CLI/CLI.hpp>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/system/environment.h"
#include "base/system/process.h"
#include "cli/command.h"
#include "cli/completion.h"

namespace caravan::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;
constexpr int kInterrupted = 130;

// --verbose is stored in the environment, so that workers inherit it.
constexpr const char* kVerboseVariable = "CARAVAN_VERBOSE";

struct Subcommand {
  std::unique_ptr<Command> command;
  const char* name;
  LogLevel log_level;
  const char* summary;
};

std::vector<Subcommand> Subcommands() {
  std::vector<Subcommand> all;
#define CARAVAN_COMMAND(factory, name, level, summary) all.push_back({(factory)(), name, LogLevel::level, summary});
#include "cli/commands/commands.inc"
#undef CARAVAN_COMMAND
  return all;
}

void Register(const Options::Option& option, CLI::App& app) {
  const auto set = [option](const CLI::results_t& values) {
    const Status status = option.set(option.TakesPath() ? ExpandHome(values.front()) : values.front());
    if (!status.ok()) throw CLI::ValidationError(option.names, std::string(Message(status)));
    return true;
  };
  CLI::Option* added = nullptr;
  if (option.kind == Options::Kind::kSwitch) {
    added = app.add_flag_function(
        option.names, [set](int64_t count) { set({count > 0 ? "true" : "false"}); }, option.help);
  } else {
    added = app.add_option(option.names, CLI::callback_t(set), option.help)->type_name(option.placeholder);
    added->required(option.kind == Options::Kind::kRequired);
    // The last of a repeated flag counts, so that a script's defaults can be overridden.
    added->take_last();
  }
  added->group(option.group);
}

int Report(std::string_view message, int exit_status) {
  fmt::print(stderr, "caravan: {}\n", message);
  return exit_status;
}

int Run(const Subcommand& subcommand, bool verbose) {
  // A worker that the launcher started leaves reporting to the launcher, so that the user gets one message for one
  // failure.
  const bool launched = ExitWithParent();
  if (verbose) setenv(kVerboseVariable, "1", 1);
  const LogLevel usual = launched ? LogLevel::kError : subcommand.log_level;
  StartLogging(subcommand.name, std::getenv(kVerboseVariable) != nullptr ? LogLevel::kDebug : usual);

  Status status = subcommand.command->Run();
  if (status.ok() && std::fflush(stdout) != 0) status = SystemError("cannot write the output");
  if (status.code() == StatusCode::kCancelled) return kInterrupted;
  if (status.ok()) return 0;
  if (!launched) return Report(Message(status), kFailed);
  fmt::print("{}\n", Message(status));
  return kFailed;
}

// The exit status tells the shell whether to offer files.
int PrintCompletions(std::span<const CommandSyntax> syntax, const std::vector<std::string>& words) {
  const Completions completions = Complete(syntax, words);
  for (const std::string& line : completions.lines) fmt::print("{}\n", line);
  return completions.paths ? kFailed : 0;
}

int Main(int argc, char** argv) {
  bool verbose = false;
  const std::vector<Subcommand> subcommands = Subcommands();
  std::vector<CommandSyntax> syntax;
  for (const Subcommand& subcommand : subcommands) {
    Options options;
    options.AddSwitch("-v,--verbose", verbose, "Log more");
    subcommand.command->Declare(options);
    syntax.push_back({subcommand.name, subcommand.summary, std::move(options)});
  }
  if (argc > 1 && std::string_view(argv[1]) == "--complete") return PrintCompletions(syntax, {argv + 2, argv + argc});

  CLI::App app("Caravan serves a large language model from a cluster of machines.", "caravan");
  app.set_version_flag("--version", "caravan " CARAVAN_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(34);
  for (const auto& [name, summary, options] : syntax) {
    CLI::App* parser = app.add_subcommand(std::string(name), std::string(summary))->group("Commands");
    for (const Options::Option& option : options.all()) Register(option, *parser);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const std::string name = chosen.empty() ? "" : chosen.front()->get_name() + " ";
    return Report(fmt::format("{} (see `caravan {}--help`)", error.what(), name), kMisused);
  }
  for (const Subcommand& subcommand : subcommands) {
    if (app.got_subcommand(subcommand.name)) return Run(subcommand, verbose);
  }
  fmt::print(stderr, "{}", app.help());
  return kMisused;
}

}  // namespace
}  // namespace caravan::cli

int main(int argc, char** argv) {
  try {
    return caravan::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "caravan: %s\n", error.what());
    return caravan::cli::kFailed;
  }
}
