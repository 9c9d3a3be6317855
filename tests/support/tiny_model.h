// Small checkpoints with seeded random weights. Link caravan_tiny_model.
#pragma once

#include <cstdint>
#include <filesystem>

#include "base/inference/types.h"
#include "tests/support/checkpoint_writer.h"

namespace caravan::test {

inline constexpr int kTinyHidden = 256;

// Byte-level BPE: token i is byte i for the first 256, then come lower-case strings, then the control tokens
// [BOS], <|im_end|>, <|im_user|>, <|im_assistant|>, <|im_system|> and <|im_middle|>. The chat template writes
// "<|im_ROLE|>ROLE<|im_middle|>CONTENT<|im_end|>" for each message.
inline constexpr int kTinyVocabulary = 512;
inline constexpr TokenId kTinyBosToken = 506;
inline constexpr TokenId kTinyStopToken = 507;

struct TinyModel {
  enum class Architecture { kDeepseek2, kLlama, kKimiK3 };

  Architecture architecture = Architecture::kDeepseek2;
  uint64_t seed = 1;
  int layers = 4;
  int context = 4096;
  bool mixed_formats = true;  // otherwise every tensor is F32
  bool tied_head = false;

  // Kimi K3 has latent attention in every third layer, delta attention in the others, and blocks of two layers.
  // These are for it and for deepseek2.
  int dense_layers = 1;
  int experts = 8;
  int experts_used = 2;
  int expert_groups = 1;
  int kept_groups = 1;

  // These change how the weights are stored, and none of their values.
  bool joint_kv_up = false;    // attn_kv_b in place of attn_k_b and attn_v_b
  bool fused_gate_up = false;  // ffn_gate_up_exps
  int parts = 1;               // files, cut evenly by tensor count and so usually inside a layer
  int64_t hole_bytes = 0;      // a sparse hole before the tensors of each file, such as 1 << 38
};

// For tests that alter the checkpoint before they write it.
GgufContents TinyGguf(const TinyModel& model);

// Writes tiny.gguf, or tiny-00001-of-0000N.gguf and its siblings, into `folder`. Returns the first file's path.
std::filesystem::path WriteTinyModel(const std::filesystem::path& folder, const TinyModel& model = {});

// Writes the same model as config.json and `parts` safetensors files, with an index if there are several, and with no
// tokenizer. Returns `folder`. Every tensor is F32, so the values are those of a GGUF without `mixed_formats`.
std::filesystem::path WriteTinySafetensors(const std::filesystem::path& folder, const TinyModel& model = {});
SafetensorsContents TinySafetensors(TinyModel model);

}  // namespace caravan::test
