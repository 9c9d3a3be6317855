// caravan scale: changes how many workers a node of a running cluster has.

#include <nlohmann/json.hpp>

#include <limits>

#include "cli/client/admin_client.h"
#include "coordinator/text/utf8.h"

namespace caravan::cli {
namespace {

class ScaleCommand final : public Command {
 public:
  void Declare(Options& options) override {
    const auto set = [this](const std::string& text) -> Status {
      RETURN_IF_ERROR(text::CheckUtf8(text));
      const size_t equals = text.rfind('=');
      if (equals == std::string::npos || equals == 0)
        return Invalid("'{}' is not a node and a count, such as left=2", text);
      node_ = text.substr(0, equals);
      ASSIGN_OR_RETURN(workers_, ParseInteger(text.substr(equals + 1), 0, std::numeric_limits<int>::max()));
      return OkStatus();
    };
    options.AddCustom("CHANGE", "NODE=N", set, "A node's name in the cluster file, and its new number of workers",
                      Options::Kind::kRequired);
    admin_.Declare(options);
  }

  Status Run() override {
    return admin_.ChangePlan("/scale", {{"node", node_}, {"workers", workers_}},
                             fmt::format("{} has {} worker{}", node_, workers_, workers_ == 1 ? "" : "s"));
  }

 private:
  std::string node_;
  int workers_ = 0;
  AdminFlags admin_;
};

}  // namespace

std::unique_ptr<Command> NewScaleCommand() { return std::make_unique<ScaleCommand>(); }

}  // namespace caravan::cli
