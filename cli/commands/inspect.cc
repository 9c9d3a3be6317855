#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "base/size.h"
#include "cli/command.h"
#include "cli/table.h"
#include "coordinator/text/text_model.h"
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

Row FilesRow(const model::StoredCheckpoint& stored) {
  const bool gguf = stored.entry.container == model::Container::kGguf;
  return {"files", fmt::format("{} {}", stored.files.size(), gguf ? "GGUF" : "safetensors")};
}

std::vector<Row> Overview(const model::Model& model, const model::StoredCheckpoint& stored) {
  const model::WeightCost cost = model::StageCost(model, {0, model.LayerCount()});
  std::vector<Row> rows = {
      {"name", model.name},
      {"architecture", model.architecture},
      FilesRow(stored),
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
  return rows;
}

// The settings that nearly all architectures name alike. Families disagree on the key for the number of experts.
struct CommonSetting {
  const char* label;
  const char* gguf_key;  // after the architecture's name and a dot
  std::vector<const char*> config_keys;
};

const CommonSetting kCommonSettings[] = {
    {"context", "context_length", {"max_position_embeddings"}},
    {"vocabulary", "vocab_size", {"vocab_size"}},
    {"hidden size", "embedding_length", {"hidden_size"}},
    {"layers", "block_count", {"num_hidden_layers"}},
    {"experts", "expert_count", {"n_routed_experts", "num_experts", "num_local_experts"}},
    {"experts per token", "expert_used_count", {"num_experts_per_tok"}},
};

// For a checkpoint that Caravan cannot run: only what its headers and its configuration say outright.
std::vector<Row> StoredOverview(const model::StoredCheckpoint& stored) {
  const model::Metadata& config = *stored.config;
  const bool gguf = stored.entry.container == model::Container::kGguf;
  const std::string_view architecture = config.String(gguf ? "general.architecture" : "model_type").value_or("unknown");
  int64_t bytes = 0;
  for (const model::Tensor& tensor : stored.tensors) bytes += tensor.extent.bytes;
  std::vector<Row> rows = {
      {"name", stored.Name()},
      {"architecture", model::Printable(architecture)},
      FilesRow(stored),
      {"tensors", std::to_string(stored.tensors.size())},
      {"weights", FormatBytes(bytes)},
  };
  for (const CommonSetting& setting : kCommonSettings) {
    std::vector<std::string> keys = {fmt::format("{}.{}", architecture, setting.gguf_key)};
    for (const char* key : setting.config_keys) keys.insert(keys.end(), {fmt::format("text_config.{}", key), key});
    const auto key = std::ranges::find_if(keys, [&](const std::string& name) { return config.Integer(name).ok(); });
    if (key != keys.end()) rows.push_back({setting.label, std::to_string(*config.Integer(*key))});
  }
  return rows;
}

// Other failures, such as a lost connection, say nothing about the checkpoint.
bool IsAboutCheckpoint(const Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) || absl::IsNotFound(status);
}

// Shows how the model writes a tool call, or why it cannot.
StatusOr<std::string> ToolCalls(const std::string& address, const model::StoredCheckpoint& stored,
                                const std::string& chat_template) {
  const StatusOr<model::TokenizerSource> source = stored.entry.container == model::Container::kGguf
                                                      ? model::TokenizerSource{stored.LocateWeights(), stored.config}
                                                      : model::FetchTokenizer(address);
  const StatusOr<text::TextModel> text = source.ok() ? text::LoadTextModel(*source, chat_template) : source.status();
  if (!IsAboutCheckpoint(text.status())) RETURN_IF_ERROR(text.status());
  return text.ok() ? text->DescribeTools() : fmt::format("none: {}", Message(text.status()));
}

struct Totals {
  int64_t count = 0;
  int64_t bytes = 0;
};

std::string Formats(const model::Model& model) {
  std::map<std::string_view, Totals> formats;
  model::ForEachWeight(model, {0, model.LayerCount()}, [&](const model::Weight& weight, const model::WeightUse&) {
    Totals& totals = formats[weight.format->name];
    totals.count += int64_t{weight.rows} * weight.cols;
    totals.bytes += model::StoredBytes(weight);
  });
  std::vector<Row> rows = {{"FORMAT", "SIZE", "BITS PER WEIGHT"}};
  for (const auto& [name, totals] : formats) {
    const double bits = 8 * static_cast<double>(totals.bytes) / static_cast<double>(totals.count);
    rows.push_back({std::string(name), FormatBytes(totals.bytes), fmt::format("{:.2f}", bits)});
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
  std::map<std::tuple<std::string, std::string, std::vector<int64_t>>, Totals> groups;
  for (const model::Tensor& tensor : stored.tensors) {
    Totals& totals = groups[{every_tensor ? tensor.name : PatternOf(tensor.name), tensor.type, tensor.shape}];
    ++totals.count;
    totals.bytes += tensor.extent.bytes;
  }
  std::vector<Row> rows = {{"TENSOR", "TYPE", "SHAPE", "COUNT", "SIZE"}};
  for (const auto& [key, totals] : groups) {
    const auto& [name, type, shape] = key;
    rows.push_back({model::Printable(name), type, model::FormatShape(shape), std::to_string(totals.count),
                    FormatBytes(totals.bytes)});
  }
  return FormatTable(rows, 3);
}

class InspectCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("MODEL", "", model_, "A .gguf file, a checkpoint's folder, or an hf:// or https:// address",
                Options::Kind::kRequired);
    options.Add("--chat-template", "FILE", chat_template_, "A Jinja file that replaces the checkpoint's chat template");
    options.AddSwitch("--all", every_tensor_, "Give each layer's and each expert's tensors lines of their own");
  }

  Status Run() override {
    const StatusOr<std::string> chat_template =
        chat_template_ ? text::ReadChatTemplate(*chat_template_) : std::string();
    RETURN_IF_ERROR(At("--chat-template", chat_template.status()));
    ASSIGN_OR_RETURN(const model::ModelLocation location, model::LocateModel(model_));
    ASSIGN_OR_RETURN(const model::StoredCheckpoint stored,
                     model::StoredCheckpoint::Read(*location.folder, location.name));
    const StatusOr<model::Model> model = model::DescribeModel(stored);
    if (!IsAboutCheckpoint(model.status())) RETURN_IF_ERROR(model.status());
    std::vector<Row> overview = model.ok() ? Overview(*model, stored) : StoredOverview(stored);
    ASSIGN_OR_RETURN(const std::string tool_calls, ToolCalls(model_, stored, *chat_template));
    overview.push_back({"tool calls", tool_calls});
    if (!model.ok()) overview.push_back({"cannot be run", std::string(Message(model.status()))});
    fmt::print("{}\n", FormatTable(overview, 2));
    if (model.ok()) fmt::print("{}\n", Formats(*model));
    fmt::print("{}", TensorList(stored, every_tensor_));
    return OkStatus();
  }

 private:
  std::string model_;
  std::optional<std::string> chat_template_;
  bool every_tensor_ = false;
};

}  // namespace

std::unique_ptr<Command> NewInspectCommand() { return std::make_unique<InspectCommand>(); }

}  // namespace caravan::cli
