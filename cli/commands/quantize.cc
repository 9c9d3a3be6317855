// `caravan quantize`: writes a checkpoint of a given size or format.

#include <absl/strings/match.h>

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/size.h"
#include "base/system/interrupt.h"
#include "cli/command.h"
#include "cli/launch/planning.h"
#include "cli/table.h"
#include "coordinator/config/cluster_file.h"
#include "coordinator/text/gguf_text.h"
#include "model/quantize/destination.h"
#include "model/quantize/partial_output.h"
#include "model/quantize/sensitivity.h"
#include "model/quantize/writer.h"
#include "model/source.h"
#include "worker/calibration/probe.h"

namespace caravan::cli {
namespace {

using namespace model::quantizer;

constexpr int kMaxProbes = 1024, kMaxThreads = 4096;

struct Settings {
  std::string input, output, cluster_file, imatrix;
  std::optional<int64_t> size, split_size;
  const kernels::Format* type = nullptr;
  const kernels::Format* experts = nullptr;
  bool mxfp8 = false;
  std::optional<int> probes, threads;
  std::optional<uint64_t> seed;
  bool dry_run = false;

  bool HasLimit() const { return size || !cluster_file.empty(); }
};

Status CheckFlags(const Settings& s) {
  const bool uniform = s.type != nullptr || s.mxfp8;
  if (!uniform && !s.HasLimit())
    return Invalid("say what to make: give --size 344GB, --for cluster.yaml or --type q8_0");
  if (uniform && s.HasLimit()) {
    return Invalid(
        "--type leaves no choice for --size or --for to make; to fix only the experts' format, use --experts");
  }
  if (uniform && (s.probes || s.seed)) return Invalid("--type runs no probes; leave out --probes and --seed");
  if (s.mxfp8 && (s.experts != nullptr || s.split_size || !s.imatrix.empty())) {
    return Invalid("--type mxfp8 takes none of --experts, --imatrix and --split-size");
  }
  if (s.mxfp8 && s.output.ends_with(".gguf")) return Invalid("a GGUF cannot hold MXFP8; make {} a folder", s.output);
  if (s.output.empty() || (!s.mxfp8 && std::filesystem::path(s.output).extension() != ".gguf")) {
    return Invalid("the output is '{}', but must be the name of a .gguf file", s.output);
  }
  return OkStatus();
}

// Formats a size to three decimals, rounded up, so that passing it to --size is sure to be enough.
std::string FormatSizeRoundedUp(int64_t bytes) {
  const auto [unit, name] = bytes >= 1'000'000'000 ? std::pair(1'000'000, "GB") : std::pair(1'000, "MB");
  const int64_t thousandths = CeilDiv<int64_t>(bytes, unit);
  return fmt::format("{}.{:03}{}", thousandths / 1000, thousandths % 1000, name);
}

// Runs one phase under a progress bar. Ctrl-C ends it with kCancelled.
template <class Work>
auto WithProgressBar(const char* label, const Work& work) {
  const Interrupt interrupt;
  ProgressBar bar(label);
  return work([&](int64_t done, int64_t total) {
    bar.Update(done, total);
    return !interrupt.raised();
  });
}

// Checks that the cluster can hold `model`, with the context length of its file or else the model's own.
Status CheckHolds(Planning cluster, const model::Model& model) {
  cluster.config.context = cluster.config.context.value_or(model.context);
  return cluster.Make(model, cluster.network).status();
}

class QuantizeJob {
 public:
  QuantizeJob(const Settings& settings, const Source& source, std::optional<Planning> target)
      : settings_(settings),
        source_(source),
        target_(std::move(target)),
        threads_(settings.threads ? *settings.threads : static_cast<int>(AllowedCpus().size())),
        probed_(source, /*pool_experts=*/true) {}

  Status Run() {
    RETURN_IF_ERROR(ReadInputs());
    ASSIGN_OR_RETURN(const Output output, settings_.mxfp8 ? LayOutMxfp8(source_, settings_.output) : PlanGguf());
    ASSIGN_OR_RETURN(const model::Model model, DescribeOutput(source_, output));
    if (settings_.dry_run) {
      fmt::print("{}\n", TensorTable(output));
    } else {
      WarnOfStalePartials(output);
      RETURN_IF_ERROR(CheckRoom(output));
      const Status written = WithProgressBar("Quantizing", [&](const ProgressCallback& progress) {
        return WriteOutput(source_, output, importance_, threads_, progress);
      });
      if (absl::IsCancelled(written)) Log(LogLevel::kInfo, "stopped; the same command goes on from here");
      RETURN_IF_ERROR(written);
    }
    fmt::print("{}", Summary(output, model));
    return OkStatus();
  }

 private:
  Status ReadInputs() {
    if (settings_.experts != nullptr &&
        StageCost(source_.model(), {0, source_.model().LayerCount()}).expert_bytes == 0) {
      return Invalid("--experts: {} has no routed experts; leave it out", source_.model().name);
    }
    const model::TokenizerSource& tokenizer = source_.checkpoint().tokenizer_source();
    if (!settings_.mxfp8 && tokenizer.gguf == nullptr) {
      ASSIGN_OR_RETURN(text_, text::TextAsGgufKeys(tokenizer, source_.model().vocabulary));
      if (text_.empty()) {
        Log(LogLevel::kWarning, "{} has no tokenizer, so the output takes only token ids", tokenizer.path.string());
      }
    }
    if (settings_.imatrix.empty()) return OkStatus();
    ASSIGN_OR_RETURN(imatrix_, Imatrix::Open(settings_.imatrix, source_));
    importance_.imatrix = &*imatrix_;
    const std::string unreached = DescribeUnreached(source_, [&](int tensor) { return imatrix_->Unreached(tensor); });
    if (!unreached.empty()) Log(LogLevel::kWarning, "{}: {}", settings_.imatrix, unreached);
    for (int tensor = 0; tensor < source_.count(); ++tensor) {
      const bool multiplied =
          source_.role(tensor) == model::WeightRole::kMatrix || source_.role(tensor) == model::WeightRole::kExpert;
      if (!multiplied || imatrix_->Has(tensor)) continue;
      Log(LogLevel::kInfo, "{} has nothing for {}, which is rounded without it", settings_.imatrix,
          source_.tensors()[tensor].name);
    }
    return OkStatus();
  }

  StatusOr<Output> LayOut(const Formats& formats) const {
    return LayOutGguf(source_, formats, text_, settings_.output, settings_.split_size.value_or(0));
  }

  Status CheckRoom(const Output& output) const {
    if (settings_.dry_run) return OkStatus();
    std::vector<std::filesystem::path> inputs{settings_.imatrix};
    if (target_) inputs.emplace_back(target_->config.draft_model);
    return CheckDestination(source_, output, inputs);
  }

  void WarnOfStalePartials(const Output& output) const {
    for (const std::filesystem::path& partial : PartialsOf(settings_.output)) {
      if (std::ranges::count(output.files, partial.stem().string(), &OutputFile::name) > 0) continue;
      Log(LogLevel::kWarning, "{} is from a run that was split differently; delete it for its space", partial.string());
    }
  }

  Status Fit(const Formats& formats) const {
    // Ignore --split-size here. A tensor that exceeds it is an error once its format is chosen, but no reason to choose
    // a worse format.
    StatusOr<Output> split = LayOut(formats);
    ASSIGN_OR_RETURN(const Output output,
                     split.ok() ? std::move(split) : LayOutGguf(source_, formats, text_, settings_.output, 0));
    if (settings_.size && output.Bytes() > *settings_.size) {
      return Invalid("--size is {}, but the smallest possible output needs --size {}", FormatBytes(*settings_.size),
                     FormatSizeRoundedUp(output.Bytes()));
    }
    if (!target_) return OkStatus();
    ASSIGN_OR_RETURN(const model::Model model, DescribeOutput(source_, output));
    return At(fmt::format("{} cannot hold the smallest possible output, of {}", settings_.cluster_file,
                          FormatBytes(output.Bytes())),
              CheckHolds(*target_, model));
  }

  StatusOr<Output> PlanGguf() {
    if (settings_.type != nullptr) return LayOut(UniformFormats(source_, *settings_.type, settings_.experts));
    const Fits fits = [this](const Formats& formats) { return Fit(formats); };
    choices_ = ListChoices(source_, settings_.experts, fits);
    RETURN_IF_ERROR(fits(choices_.Smallest()));

    // A choice based on the rounding errors of typical weights has nearly the final size, so mistakes are reported
    // before the slow probes.
    ASSIGN_OR_RETURN(const Output rough, LayOut(Choose(choices_, fits)));
    RETURN_IF_ERROR(DescribeOutput(source_, rough).status());
    // Skip the disk check when resuming: a partial output already occupies some of its space, in files that only the
    // final layout identifies.
    if (PartialsOf(settings_.output).empty()) RETURN_IF_ERROR(CheckRoom(rough));
    RETURN_IF_ERROR(Probe());
    return LayOut(Choose(choices_, fits));
  }

  Status Probe() {
    worker::ProbeOptions options{.seed = settings_.seed.value_or(0),
                                 .threads = std::min(threads_, ProbeMachine().usable_cores)};
    options.probes = settings_.probes.value_or(options.probes);
    ASSIGN_OR_RETURN(const std::vector<double> residuals,
                     WithProgressBar("Probing", [&](const ProgressCallback& progress) {
                       const auto take = [&](std::string_view piece) { return probed_.Add(piece); };
                       return worker::RunProbes(source_.checkpoint(), options, take, progress);
                     }));
    importance_.probes = &probed_;
    return WithProgressBar("Trying formats", [&](const ProgressCallback& progress) {
      return MeasureCandidates(source_, importance_, residuals, threads_, progress, choices_.candidates);
    });
  }

  std::string TensorTable(const Output& output) const {
    std::vector<Row> rows{{"tensor", "format", "sensitivity", "size"}};
    for (const OutputTensor& tensor : output.tensors) {
      const bool probed = !choices_.candidates.empty() && IsProbed(source_.role(tensor.tensor));
      rows.push_back({tensor.conversion->name, std::string(tensor.format->name),
                      probed ? fmt::format("{:.3g}", choices_.candidates[tensor.tensor].sensitivity) : "-",
                      FormatBytes(tensor.values.bytes + tensor.scales.bytes)});
    }
    return FormatTable(rows, 2);
  }

  std::string Summary(const Output& output, const model::Model& model) const {
    const model::WeightCost cost = StageCost(model, {0, model.LayerCount()});
    std::map<std::string_view, int64_t> experts, others;
    model::ForEachWeight(model, {0, model.LayerCount()}, [&](const model::Weight& weight, const model::WeightUse& use) {
      (use.role == model::WeightRole::kExpert ? experts : others)[weight.format->name] += model::StoredBytes(weight);
    });
    const auto list = [](const std::map<std::string_view, int64_t>& bytes_by_format) {
      std::string text;
      for (const auto& [name, bytes] : bytes_by_format) {
        text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, FormatBytes(bytes));
      }
      return text;
    };
    std::vector<Row> rows{{"output", output.folder / output.files.front().name}};
    if (output.files.size() > 1) rows.push_back({"files", std::to_string(output.files.size())});
    if (!experts.empty()) rows.push_back({"routed experts", list(experts)});
    rows.push_back({experts.empty() ? "tensors" : "other tensors", list(others)});
    rows.push_back(
        {"total", fmt::format("{} ({} bytes, {:.2f} bits a weight)", FormatBytes(output.Bytes()), output.Bytes(),
                              8 * static_cast<double>(cost.bytes) / static_cast<double>(cost.parameters))});
    rows.push_back({"read per token", FormatBytes(cost.read_bytes)});
    if (const StatusOr<Output> next = choices_.next.empty() ? StatusOr<Output>() : LayOut(choices_.next); next.ok()) {
      rows.push_back({"larger experts", fmt::format("from --size {}", FormatSizeRoundedUp(next->Bytes()))});
    }
    return FormatTable(rows, 2);
  }

  const Settings& settings_;
  const Source& source_;
  const std::optional<Planning> target_;
  const int threads_;
  model::Metadata::Values text_;
  std::optional<Imatrix> imatrix_;
  MergedStats probed_;
  Importance importance_;
  Choices choices_;  // empty without --size or --for
};

class QuantizeCommand : public Command {
 public:
  void Declare(Options& options) override {
    Settings& s = settings_;
    const auto set_type = [&s](const std::string& text) -> Status {
      s.mxfp8 = absl::EqualsIgnoreCase(text, "mxfp8");
      if (s.mxfp8) return OkStatus();
      const StatusOr<const kernels::Format*> format = FindMatrixFormat(text);
      s.type = format.value_or(nullptr);
      return format.ok() ? OkStatus() : Invalid("{}, MXFP8; for a mixture, give --size", Message(format.status()));
    };
    options.Add("IN", "MODEL", s.input, "The checkpoint to read", Options::Kind::kRequired);
    options.Add("OUT", "PATH", s.output, "The .gguf file to write; a folder for MXFP8", Options::Kind::kRequired);
    options.AddParsed("--size", "SIZE", s.size, ParseBytes, "The most that the output may take, such as 344GB");
    options.Add("--for", "FILE", s.cluster_file, "Fit this cluster, with its context");
    options.AddCustom("--type", "FORMAT", set_type, "One format for every matrix, such as q8_0, bf16 or mxfp8");
    options.AddParsed("--experts", "FORMAT", s.experts, FindMatrixFormat,
                      "The routed experts' format (default: the largest that fits)");
    options.Add("--imatrix", "FILE", s.imatrix, "An importance matrix, from `caravan calibrate` or llama.cpp");
    options.AddInteger("--probes", s.probes, 1, kMaxProbes, "Random sequences that measure sensitivity (default: 8)");
    options.Add("--seed", "N", s.seed, "Draws the probes (default: 0)");
    options.AddParsed("--split-size", "SIZE", s.split_size, ParseBytes, "Write a set of files of at most this size");
    options.AddInteger("--threads", s.threads, 1, kMaxThreads, "Threads to use (default: one for each CPU)");
    options.AddSwitch("--dry-run", s.dry_run, "Print each tensor's sensitivity, format and size, and write nothing");
  }

  Status Run() override {
    RETURN_IF_ERROR(CheckFlags(settings_));
    std::optional<Planning> target;
    if (!settings_.cluster_file.empty()) {
      ASSIGN_OR_RETURN(const config::ClusterConfig config, config::ReadClusterFile(settings_.cluster_file));
      ASSIGN_OR_RETURN(target, Planning::Survey(config));
    }
    ASSIGN_OR_RETURN(const std::filesystem::path path, model::FetchModel(settings_.input));
    ASSIGN_OR_RETURN(const Source source, Source::Open(path));
    if (target) RETURN_IF_ERROR(target->AddDraft(source.model()));
    return QuantizeJob(settings_, source, std::move(target)).Run();
  }

 private:
  Settings settings_;
};

}  // namespace

std::unique_ptr<Command> NewQuantizeCommand() { return std::make_unique<QuantizeCommand>(); }

}  // namespace caravan::cli
