// Writes FOLDER/FORMAT.gguf for every GGUF format: a short Llama with random weights of that format alone, for timing
// formats beside other engines.
//
//   format_models FOLDER

#include <fmt/core.h>

#include "tests/support/checkpoint_writer.h"
#include "tests/support/random_matrix.h"

namespace caravan::test {
namespace {

using namespace kernels;

using namespace std::string_literals;

constexpr int kLayers = 6;
constexpr int kHidden = 2048;
constexpr int kWidth = 7168;
constexpr int kVocabulary = 1024;

GgufContents ModelOf(const Format& format) {
  GgufContents contents{.keys = {{"general.architecture", "llama"s},
                                 {"general.name", std::string(format.name)},
                                 {"tokenizer.ggml.model", "none"s},
                                 {"llama.block_count", kLayers},
                                 {"llama.context_length", 4096},
                                 {"llama.embedding_length", kHidden},
                                 {"llama.feed_forward_length", kWidth},
                                 {"llama.vocab_size", kVocabulary},
                                 {"llama.attention.head_count", 16},
                                 {"llama.attention.head_count_kv", 4},
                                 {"llama.attention.layer_norm_rms_epsilon", 1e-5}}};
  const RandomMatrix random(format, kWidth, kHidden, 1);
  const auto matrix = [&](const std::string& name, int rows, int cols) {
    const std::string bytes(reinterpret_cast<const char*>(random.matrix().values), rows * format.RowBytes(cols));
    contents.tensors.push_back({name + ".weight", std::string(format.name), {rows, cols}, bytes});
  };
  // Small gains make up for weights near 1.
  const auto gain = [&](const std::string& name) {
    const std::vector<float> values(kHidden, 0.02F);
    const std::string bytes(reinterpret_cast<const char*>(values.data()), sizeof(float) * kHidden);
    contents.tensors.push_back({name + ".weight", "F32", {kHidden}, bytes});
  };
  matrix("token_embd", kVocabulary, kHidden);
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    gain(prefix + "attn_norm");
    for (const char* name : {"attn_q", "attn_output"}) matrix(prefix + name, kHidden, kHidden);
    for (const char* name : {"attn_k", "attn_v"}) matrix(prefix + name, kHidden / 4, kHidden);
    gain(prefix + "ffn_norm");
    for (const char* name : {"ffn_gate", "ffn_up"}) matrix(prefix + name, kWidth, kHidden);
    matrix(prefix + "ffn_down", kHidden, kWidth);
  }
  gain("output_norm");
  matrix("output", kVocabulary, kHidden);
  return contents;
}

}  // namespace
}  // namespace caravan::test

int main(int argc, char** argv) {
  using namespace caravan;
  using namespace caravan::kernels;
  if (argc != 2) {
    fmt::print(stderr, "usage: format_models FOLDER\n");
    return 2;
  }
  std::filesystem::create_directories(argv[1]);
  for (const Format& format : AllFormats()) {
    if (format.ggml_id >= 0) test::WriteGguf(std::filesystem::path(argv[1]) / format.name, test::ModelOf(format));
  }
}
