// Converts a tiny GGUF back to the form from which it would have been made.
#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "tests/support/random_tensors.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {
namespace {

using namespace model;

using enum TinyModel::Architecture;
using Renames = std::vector<std::pair<std::string, std::string>>;

// The first match applies. MOE stands for the module that holds the experts, and # for an expert's number.
const Renames& TensorRenames() {
  static const Renames renames = {
      {"token_embd", "model.embed_tokens"},
      {"output_norm", "model.norm"},
      {"output_res_score", "model.output_attn_res_proj"},
      {"output", "lm_head"},
      {"attn_norm", "input_layernorm"},
      {"ffn_norm", "post_attention_layernorm"},
      {"attn_res_score", "self_attention_res_proj"},
      {"ffn_res_score", "mlp_res_proj"},
      {"attn_q_a_norm", "self_attn.q_a_layernorm"},
      {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
      {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
      {"attn_output", "self_attn.o_proj"},
      {"attn_gate", "self_attn.g_proj"},
      {"attn_*", "self_attn.*_proj"},
      {"ssm_conv1d_*", "self_attn.*_conv1d"},
      {"ssm_a", "self_attn.A_log"},
      {"ssm_dt.bias", "self_attn.dt_bias"},
      {"ssm_beta", "self_attn.b_proj"},
      {"ssm_norm", "self_attn.o_norm"},
      {"ssm_*", "self_attn.*_proj"},
      {"exp_probs_b.bias", "MOE.gate.e_score_correction_bias"},
      {"ffn_gate_inp", "MOE.gate"},
      {"ffn_routed_norm", "MOE.routed_expert_norm"},
      {"ffn_routed_*", "MOE.routed_expert_*_proj"},
      {"ffn_*_shexp", "MOE.shared_experts.*_proj"},
      {"ffn_*_exps", "MOE.experts.#.*_proj"},
      {"ffn_*", "mlp.*_proj"},
  };
  return renames;
}

std::string Replace(std::string text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  return at == std::string::npos ? text : text.replace(at, from.size(), to);
}

std::string RenameModule(const std::string& module) {
  for (const auto& [from, to] : TensorRenames()) {
    if (module == from) return to;
    const size_t star = from.find('*');
    if (star != std::string::npos && module.starts_with(from.substr(0, star)) &&
        module.ends_with(from.substr(star + 1))) {
      return Replace(to, "*", module.substr(star, module.size() - from.size() + 1));
    }
  }
  CARAVAN_CHECK(module.empty());
  return module;
}

std::string Rename(const std::string& name, bool k3) {
  const size_t module_at = name.starts_with("blk.") ? name.find('.', 4) + 1 : 0;
  std::string renamed = Replace(name.substr(0, module_at), "blk", "model.layers") +
                        RenameModule(Replace(name.substr(module_at), ".weight", "")) +
                        (name.ends_with(".weight") ? ".weight" : "");
  if (!k3) return Replace(renamed, "MOE", "mlp");
  for (const auto& [from, to] :
       Renames{{"MOE", "block_sparse_moe"}, {"#.gate_proj", "#.w1"}, {"#.up_proj", "#.w3"}, {"#.down_proj", "#.w2"}}) {
    renamed = Replace(renamed, from, to);
  }
  return "language_model." + renamed;
}

// Rotated pairs go from adjacent rows to the two halves of each head.
void Unpermute(TensorData& tensor, int64_t head_dim) {
  const std::string adjacent = tensor.bytes;
  const int64_t row_bytes = std::ssize(adjacent) / tensor.shape[0];
  for (int64_t row = 0; row < tensor.shape[0]; ++row) {
    const int64_t i = row % head_dim;
    adjacent.copy(&tensor.bytes[(row - i + i / 2 + i % 2 * head_dim / 2) * row_bytes], row_bytes, row * row_bytes);
  }
}

// From -exp(A_log), with the padding that the real tensor has.
void TakeLogarithms(TensorData& tensor) {
  std::vector<float> values(2 * tensor.shape[0]);
  std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  for (int64_t i = 0; i < tensor.shape[0]; ++i) values[i] = std::log(-values[i]);
  tensor.shape = {std::ssize(values)};
  tensor.bytes.assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::map<std::string, std::string> Configuration(const TinyModel& model, const Metadata::Values& keys) {
  const auto integer = [&](const std::string& key) {
    return std::get<int64_t>(keys.at(std::get<std::string>(keys.at("general.architecture")) + "." + key));
  };
  const auto number = [&](const std::string& key) { return std::to_string(integer(key)); };
  std::map<std::string, std::string> config = {
      {"model_type", R"("llama")"},
      {"num_hidden_layers", number("block_count")},
      {"max_position_embeddings", number("context_length")},
      {"hidden_size", number("embedding_length")},
      {"intermediate_size", number("feed_forward_length")},
      {"vocab_size", number("vocab_size")},
      {"num_attention_heads", number("attention.head_count")},
      {"rope_theta", "50000"},
      {"rms_norm_eps", "1e-5"},
      {"tie_word_embeddings", fmt::to_string(model.tied_head)},
  };
  if (model.architecture == kLlama) {
    config["num_key_value_heads"] = number("attention.head_count_kv");
    return config;
  }
  const bool k3 = model.architecture == kKimiK3;
  config["model_type"] = k3 ? R"("kimi_k3")" : R"("deepseek_v3")";
  config.insert({
      {"q_lora_rank", number("attention.q_lora_rank")},
      {"kv_lora_rank", number("attention.kv_lora_rank")},
      {"qk_rope_head_dim", number("rope.dimension_count")},
      {"qk_nope_head_dim", std::to_string(integer("attention.key_length") - integer("rope.dimension_count"))},
      {"v_head_dim", number("attention.value_length")},
      {"first_k_dense_replace", number("leading_dense_block_count")},
      {"moe_intermediate_size", number("expert_feed_forward_length")},
      {"routed_scaling_factor", "2.5"},
      {"topk_group", number("expert_group_used_count")},
      {k3 ? "num_expert_group" : "n_group", number("expert_group_count")},
      {k3 ? "num_experts" : "n_routed_experts", number("expert_count")},
      {k3 ? "num_experts_per_token" : "num_experts_per_tok", number("expert_used_count")},
      {k3 ? "num_shared_experts" : "n_shared_experts", "1"},
  });
  if (!k3) {
    config["rope_scaling"] =
        R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 1024, "mscale": 1, "mscale_all_dim": 1})";
    return config;
  }
  std::vector<int> delta, full;
  for (int layer = 0;
       const int64_t kv_heads : std::get<std::vector<int64_t>>(keys.at("kimi-k3.attention.head_count_kv"))) {
    (kv_heads == 0 ? delta : full).push_back(++layer);
  }
  config.insert({
      {"linear_attn_config",
       fmt::format(R"({{"kda_layers": [{}], "full_attn_layers": [{}], "num_heads": {}, "head_dim": {}, )"
                   R"("short_conv_kernel_size": 4, "gate_lower_bound": -5, "use_full_rank_gate": true}})",
                   fmt::join(delta, ","), fmt::join(full, ","), integer("attention.head_count"),
                   integer("kda.head_dim"))},
      {"routed_expert_hidden_size", number("expert_latent_length")},
      {"attn_res_block_size", number("attn_res.block_size")},
      {"activation_situ_beta", "4"},
      {"activation_situ_linear_beta", "25"},
      {"mla_use_nope", "true"},
      {"mla_use_output_gate", "true"},
      {"latent_moe_use_norm", "true"},
  });
  return config;
}

}  // namespace

SafetensorsContents TinySafetensors(TinyModel model) {
  model.mixed_formats = model.fused_gate_up = false;
  model.joint_kv_up = true;
  GgufContents gguf = TinyGguf(model);
  SafetensorsContents contents{.config = Configuration(model, gguf.keys)};
  for (TensorData& tensor : gguf.tensors) {
    const std::string name = Rename(tensor.name, model.architecture == kKimiK3);
    if (name.find('#') != std::string::npos) {
      const size_t bytes = tensor.bytes.size() / model.experts;
      for (int i = 0; i < model.experts; ++i) {
        contents.tensors.push_back({Replace(name, "#", std::to_string(i)),
                                    tensor.type,
                                    {tensor.shape[1], tensor.shape[2]},
                                    tensor.bytes.substr(i * bytes, bytes)});
      }
      continue;
    }
    if (model.architecture == kLlama && (name.ends_with("q_proj.weight") || name.ends_with("k_proj.weight"))) {
      Unpermute(tensor, std::get<int64_t>(gguf.keys.at("llama.rope.dimension_count")));
    }
    if (name.ends_with("A_log")) TakeLogarithms(tensor);
    if (name.ends_with("res_proj.weight")) {
      contents.tensors.push_back(RandomTensor(Replace(name, "res_proj", "res_norm"), "F32", tensor.shape, {1, 0}, 0));
      tensor.shape = {1, kTinyHidden};
    }
    tensor.name = name;
    contents.tensors.push_back(std::move(tensor));
  }
  return contents;
}

std::filesystem::path WriteTinySafetensors(const std::filesystem::path& folder, const TinyModel& model) {
  return WriteSafetensors(folder, TinySafetensors(model), model.parts);
}

}  // namespace caravan::test
