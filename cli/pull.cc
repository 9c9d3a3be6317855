#include <string>

#include "cli/command.h"
#include "model/source.h"

namespace caravan {
namespace {

class PullCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("MODEL", "", model_, "hf://OWNER/REPO[@REVISION][/PATH], or an https:// address",
                Options::Kind::kRequired);
  }

  Status Run() override {
    if (model_.ends_with(".yaml") || model_.ends_with(".yml")) {
      return Invalid("{}: pull takes a model, not a cluster file; run 'caravan pull MODEL' on each node", model_);
    }
    ASSIGN_OR_RETURN(const std::filesystem::path path, FetchModel(model_));
    RETURN_IF_ERROR(Checkpoint::Open(path).status());
    fmt::print("{}\n", path.string());
    return OkStatus();
  }

 private:
  std::string model_;
};

}  // namespace

std::unique_ptr<Command> NewPullCommand() { return std::make_unique<PullCommand>(); }

}  // namespace caravan
