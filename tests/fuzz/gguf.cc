// A GGUF file's header, as far as a described model and a prompt from its tokenizer and template.

#include "model/files/gguf.h"

#include "coordinator/text/text_model.h"
#include "model/files/header_writer.h"
#include "tests/fuzz/checkpoint.h"
#include "tests/fuzz/target.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace model;
using namespace text;

void CheckText(const TextModel& text) {
  const Conversation chat = {.messages = {{.role = ChatRole::kUser, .content = {TextPart{"abc, é 12 <|im_end|>\n"}}}}};
  if (const StatusOr<ChatPrompt> prompt = text.chat->Render(chat); prompt.ok()) {
    EXPECT_OK(text.tokenizer->Decode(prompt->tokens));
  }
  EXPECT_OK(text.tokenizer->Decode(text.stop_tokens));
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  std::vector<std::string> seeds;
  for (const TinyModel& model : SeedModels()) {
    GgufContents gguf = TinyGguf(model);
    // A vocabulary is most of a header, and would draw most of the mutations.
    if (!seeds.empty()) std::erase_if(gguf.keys, [](const auto& key) { return key.first.starts_with("tokenizer."); });
    seeds.push_back(GgufHeader(gguf.keys, Placed(gguf.tensors, kGgufAlignment)));
  }
  return seeds;
}

bool Fuzz(std::string_view input) {
  CheckHeader(Container::kGguf, input);
  const std::optional<Checkpoint> checkpoint = OpenAndCheck({{"model.gguf", std::string(input)}});
  if (!checkpoint) return false;
  const StatusOr<TextModel> text = LoadTextModel(checkpoint->tokenizer_source());
  if (text.ok()) CheckText(*text);
  return text.ok();
}

}  // namespace caravan::test
