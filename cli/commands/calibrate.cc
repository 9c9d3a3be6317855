// `caravan calibrate`: gathers an importance matrix by running a text through a cluster.

#include <absl/cleanup/cleanup.h>

#include "base/log.h"
#include "cli/flags.h"
#include "cli/launch/local_cluster.h"
#include "cli/measure/corpus.h"
#include "cli/measure/window_scores.h"
#include "coordinator/coordinator.h"
#include "model/files/gguf.h"
#include "model/files/layout.h"
#include "model/quantize/destination.h"
#include "model/quantize/imatrix.h"
#include "model/quantize/partial_output.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;
using namespace model::quantizer;

// Only the CPU kernels record the activations that an importance matrix needs.
Status RequireCpus(config::ClusterConfig& config) {
  for (config::NodeConfig& node : config.nodes) {
    if (node.NeedsGpu()) {
      return Invalid("node {} is set to use a GPU, and calibration runs on CPUs; leave out its `device` and `gpus`",
                     node.name);
    }
    node.device = DeviceKind::kCpu;
  }
  return OkStatus();
}

// Refuses to overwrite anything but an importance matrix, so that a mistyped -o cannot destroy a model or the text.
Status CheckReplaceable(const fs::path& path) {
  const model::LocalPath local(path);
  const StatusOr<model::ByteSource> bytes = model::OpenSource(local.folder, local.name);
  if (absl::IsNotFound(bytes.status()) || (bytes.ok() && bytes->size == 0)) return OkStatus();
  if (bytes.ok() &&
      ReadGgufMetadata(*bytes).value_or(model::Metadata()).String("general.type").value_or("") == "imatrix") {
    return OkStatus();
  }
  return Invalid("{} exists and is not an importance matrix; name another with -o", path.string());
}

int64_t ImatrixBytes(const Source& source) {
  int64_t floats = 0;
  for (const model::TensorConversion& conversion : source.tensors())
    floats += int64_t{Stack(conversion).count} * (Stack(conversion).cols + 1);
  return floats * int64_t{sizeof(float)};
}

class CalibrateCommand : public Command {
 public:
  void Declare(Options& options) override {
    corpus_.Declare(options);
    options.Add("-o,--output", "PATH", output_, "The importance matrix to write (default: imatrix.gguf)");
    cluster_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(config::ClusterConfig config, cluster_.PrivateConfig());
    RETURN_IF_ERROR(RequireCpus(config));
    config.calibrate = true;
    if (!config.dense_type.empty()) {
      Log(LogLevel::kWarning, "dense_type is {}, so this calibrates converted weights and not the original ones",
          config.dense_type);
    }
    ASSIGN_OR_RETURN(const std::vector<Window> windows, corpus_.WindowsFor(config));

    const fs::path output = output_;
    RETURN_IF_ERROR(CheckReplaceable(output));
    if (output.has_parent_path()) RETURN_IF_ERROR(CreateFolders(output.parent_path()));
    const fs::path partial = output_ + ".partial";
    if (std::error_code absent; fs::equivalent(partial, corpus_.file(), absent)) {
      return Invalid("{} is the text; name another output with -o", partial.string());
    }
    ASSIGN_OR_RETURN(const File temporary, OpenPartial(partial));
    absl::Cleanup discard = [&] { unlink(partial.c_str()); };

    ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(ForWindows(config, windows)));
    ASSIGN_OR_RETURN(const fs::path model, model::FetchModel(config.model));
    const model::LocalPath local(model);
    ASSIGN_OR_RETURN(const Source source, Source::Open(local.folder, local.name, cluster->headers()));
    RETURN_IF_ERROR(CheckDiskSpace(output.parent_path(), ImatrixBytes(source)));

    RETURN_IF_ERROR(ScoreWindows(*cluster, windows, /*with_logits=*/false, "Calibrating",
                                 [](int, int, const ScoredToken&) { return OkStatus(); }));
    MergedStats stats(source, /*pool_experts=*/false);
    RETURN_IF_ERROR(cluster->coordinator().CollectStats([&](std::string_view piece) { return stats.Add(piece); }));

    const Dataset dataset{fs::path(corpus_.file()).filename(), static_cast<int>(windows.size()),
                          static_cast<int>(windows.front().size())};
    RETURN_IF_ERROR(WriteImatrix(temporary, source, stats, dataset));
    RETURN_IF_ERROR(temporary.PublishAs(output));
    std::move(discard).Cancel();
    const std::string unreached = DescribeUnreached(source, [&](int tensor) { return stats.Of(tensor).Unreached(); });
    if (!unreached.empty()) Log(LogLevel::kWarning, "{}", unreached);
    fmt::print("wrote {}, from {} windows of {} tokens\n", output_, dataset.windows, dataset.window_tokens);
    return OkStatus();
  }

 private:
  CorpusFlags corpus_;
  ClusterFlags cluster_;
  std::string output_ = "imatrix.gguf";
};

}  // namespace

std::unique_ptr<Command> NewCalibrateCommand() { return std::make_unique<CalibrateCommand>(); }

}  // namespace caravan::cli
