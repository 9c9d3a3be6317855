#include "model/architectures/describe.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "model/architectures/parts/tensors.h"

namespace caravan::model {
namespace {

struct Architecture {
  Name name;  // general.architecture, and model_type
  Model (*describe)(const Config&, const Tensors&);
};

constexpr Architecture kArchitectures[] = {
#define CARAVAN_ARCHITECTURE(describe, gguf, safetensors) {{gguf, safetensors}, describe},
#include "model/architectures/architectures.inc"
#undef CARAVAN_ARCHITECTURE
};

constexpr Name kArchitectureKey{"general.architecture", "model_type"};

StatusOr<const Architecture*> FindArchitecture(const StoredCheckpoint& stored) {
  const Container container = stored.entry.container;
  const std::string_view key = kArchitectureKey.In(container);
  const StatusOr<std::string_view> name = stored.config->String(key);
  RETURN_IF_ERROR(At(stored.LocateConfig(), name.status()));
  std::set<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name.In(container) == *name) return &architecture;
    known.insert(architecture.name.In(container));
  }
  return Error(StatusCode::kUnimplemented, "{}: {} is '{}', but Caravan supports only {}", stored.LocateConfig(), key,
               Printable(*name), fmt::join(known, ", "));
}

}  // namespace

StatusOr<Model> DescribeModel(const StoredCheckpoint& stored, ExportMap* export_map) {
  RETURN_IF_ERROR(stored.unsupported);
  ASSIGN_OR_RETURN(const Architecture* architecture, FindArchitecture(stored));
  // A multimodal checkpoint nests its text model under a prefix.
  const std::string gguf_prefix = fmt::format("{}.", architecture->name.gguf);
  const Name key_prefix{gguf_prefix, stored.config->Has("text_config.hidden_size") ? "text_config." : ""};
  constexpr std::string_view kNested = "language_model.";
  const bool nested =
      std::ranges::any_of(stored.tensors, [&](const Tensor& tensor) { return tensor.name.starts_with(kNested); });

  Status problem;
  TensorTable table(stored, problem);
  ScaledMatrices scaled(table);
  Metadata::Values* keys = export_map == nullptr ? nullptr : &export_map->keys;
  if (keys != nullptr && stored.entry.container == Container::kGguf) *keys = stored.config->values();
  Model model = architecture->describe(Config(stored, key_prefix, problem, keys),
                                       Tensors(table, scaled, {"", nested ? kNested : ""}, export_map));
  table.RefuseUnclaimed();
  RETURN_IF_ERROR(problem);
  model.name = stored.Name();
  model.architecture = architecture->name.gguf;
  if (keys != nullptr) {
    keys->emplace(kArchitectureKey.gguf, model.architecture);
    keys->emplace(kGgufNameKey, model.name);
  }
  return model;
}

}  // namespace caravan::model
