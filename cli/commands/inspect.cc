#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "base/size.h"
#include "cli/command.h"
#include "cli/table.h"
#include "model/architectures/describe.h"
#include "model/source.h"
#include "model/weights.h"

namespace caravan::cli {
namespace {

std::string FormatCount(int64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 1e12) return fmt::format("{:.2f} trillion", value / 1e12);
  return value >= 1e9 ? fmt::format("{:.1f} billion", value / 1e9) : fmt::format("{:.1f} million", value / 1e6);
}

std::string WithExperts(int64_t bytes, int64_t expert_bytes) {
  return FormatBytes(bytes) +
         (expert_bytes == 0 ? "" : fmt::format(" ({} of routed experts)", FormatBytes(expert_bytes)));
}

std::string Overview(const model::Model& model, const model::StoredCheckpoint& stored) {
  const model::WeightCost cost = model::StageCost(model, {0, model.LayerCount()});
  std::vector<Row> rows = {
      {"name", model.name},
      {"architecture", model.architecture},
      {"files", fmt::format("{} {}", stored.files.size(),
                            stored.entry.container == model::Container::kGguf ? "GGUF" : "safetensors")},
      {"tensors", std::to_string(stored.tensors.size())},
      {"parameters", FormatCount(cost.parameters)},
      {"weights", WithExperts(cost.bytes, cost.expert_bytes)},
      {"read per token", WithExperts(cost.read_bytes, cost.expert_read_bytes)},
      {"context", std::to_string(model.context)},
      {"vocabulary",
       fmt::format("{}{}", model.vocabulary, model::HasTiedHead(model) ? " (the head is tied to the embedding)" : "")},
      {"hidden size", std::to_string(model.hidden)},
      {"layers", std::to_string(model.LayerCount())},
  };
  std::map<std::string, int> mixers, feed_forwards;
  const auto describe = [](const auto& part) { return part.Describe(); };
  for (const model::Layer& layer : model.layers) {
    ++mixers[std::visit(describe, layer.mixer)];
    ++feed_forwards[std::visit(describe, layer.feed_forward)];
  }
  for (const auto& kinds : {mixers, feed_forwards}) {
    for (const auto& [kind, count] : kinds) rows.push_back({"", fmt::format("{} with {}", count, kind)});
  }
  return FormatTable(rows, 2);
}

struct Tally {
  int64_t count = 0;
  int64_t bytes = 0;
};

std::string Formats(const model::Model& model) {
  std::map<std::string_view, Tally> formats;
  model::ForEachWeight(model, {0, model.LayerCount()}, [&](const model::Weight& weight, const model::WeightUse&) {
    Tally& tally = formats[weight.format->name];
    tally.count += int64_t{weight.rows} * weight.cols;
    tally.bytes += model::StoredBytes(weight);
  });
  std::vector<Row> rows = {{"FORMAT", "SIZE", "BITS PER WEIGHT"}};
  for (const auto& [name, tally] : formats) {
    const double bits = 8 * static_cast<double>(tally.bytes) / static_cast<double>(tally.count);
    rows.push_back({std::string(name), FormatBytes(tally.bytes), fmt::format("{:.2f}", bits)});
  }
  return FormatTable(rows, 1);
}

// With a star for each number between dots.
std::string PatternOf(std::string name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end != std::string::npos && end > dot + 1 && name[end] == '.') name.replace(dot + 1, end - dot - 1, "*");
  }
  return name;
}

std::string TensorList(const model::StoredCheckpoint& stored, bool every_tensor) {
  std::map<std::tuple<std::string, std::string, std::vector<int64_t>>, Tally> groups;
  for (const model::Tensor& tensor : stored.tensors) {
    Tally& tally = groups[{every_tensor ? tensor.name : PatternOf(tensor.name), tensor.type, tensor.shape}];
    ++tally.count;
    tally.bytes += tensor.extent.bytes;
  }
  std::vector<Row> rows = {{"TENSOR", "TYPE", "SHAPE", "COUNT", "SIZE"}};
  for (const auto& [key, tally] : groups) {
    const auto& [name, type, shape] = key;
    rows.push_back({model::Printable(name), type, model::FormatShape(shape), std::to_string(tally.count),
                    FormatBytes(tally.bytes)});
  }
  return FormatTable(rows, 3);
}

class InspectCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("MODEL", "", model_, "A .gguf file, a checkpoint's folder, or an hf:// or https:// address",
                Options::Kind::kRequired);
    options.AddSwitch("--all", every_tensor_, "Give each layer's and each expert's tensors lines of their own");
  }

  Status Run() override {
    ASSIGN_OR_RETURN(const model::ModelLocation location, model::LocateModel(model_));
    ASSIGN_OR_RETURN(const model::StoredCheckpoint stored,
                     model::StoredCheckpoint::Read(*location.folder, location.name));
    ASSIGN_OR_RETURN(const model::Model model, model::DescribeModel(stored));
    fmt::print("{}\n{}\n{}", Overview(model, stored), Formats(model), TensorList(stored, every_tensor_));
    return OkStatus();
  }

 private:
  std::string model_;
  bool every_tensor_ = false;
};

}  // namespace

std::unique_ptr<Command> NewInspectCommand() { return std::make_unique<InspectCommand>(); }

}  // namespace caravan::cli
