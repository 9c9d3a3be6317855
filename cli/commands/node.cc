// `caravan probe` and `caravan keeper`, which `plan` and `up` run on other nodes.

#include "cli/command.h"
#include "cli/launch/host.h"
#include "cli/launch/machine_report.h"
#include "model/checkpoint.h"

namespace caravan::cli {
namespace {

class ProbeCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.AddSwitch("--no-gpus", no_gpus_, "Leave the GPUs alone");
    options.Add("--headers", "MODEL", model_, "Print instead the headers of this machine's files of a checkpoint");
  }

  Status Run() override {
    if (!model_) {
      fmt::print("{}\n", MachineReport::Here(!no_gpus_).ToText());
      return OkStatus();
    }
    ASSIGN_OR_RETURN(const std::vector<FileHeader> headers, model::ExportHeaders(*model_));
    fmt::print("{}\n", HeadersText(headers));
    return OkStatus();
  }

 private:
  bool no_gpus_ = false;
  std::optional<std::string> model_;
};

class KeeperCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("NAME", "", name_, "It replaces an earlier keeper of this name", Options::Kind::kRequired);
  }

  Status Run() override { return KeepWorkers(name_); }

 private:
  std::string name_;
};

}  // namespace

std::unique_ptr<Command> NewProbeCommand() { return std::make_unique<ProbeCommand>(); }

std::unique_ptr<Command> NewKeeperCommand() { return std::make_unique<KeeperCommand>(); }

}  // namespace caravan::cli
