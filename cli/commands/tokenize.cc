// caravan tokenize
#include <nlohmann/json.hpp>

#include <iostream>

#include "base/files/text_file.h"
#include "cli/client/plain_text.h"
#include "cli/command.h"
#include "coordinator/text/request_json.h"
#include "coordinator/text/tokenize_request.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

Status PrintLine(const text::Json& value) {
  std::cout << text::Serialize(value) << '\n' << std::flush;
  return std::cout ? OkStatus() : SystemError("writing to standard output");
}

StatusOr<text::Json> Answer(const text::TextModel& model, const std::string& line) {
  ASSIGN_OR_RETURN(const text::Json request, text::ParseBody(line));
  return text::AnswerTokenize(model, request);
}

// A wrong line gets an error in its place, so that answers stay in step with requests.
Status AnswerLines(const text::TextModel& model) {
  Status first_failure;
  std::string line;
  for (int64_t number = 1; std::getline(std::cin, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const StatusOr<text::Json> answer = Answer(model, line);
    first_failure.Update(At(fmt::format("line {}", number), answer.status()));
    const text::Json error = {{"message", Message(answer.status())}, {"type", "invalid_request_error"}};
    RETURN_IF_ERROR(PrintLine(answer.ok() ? *answer : text::Json{{"error", error}}));
  }
  return first_failure;
}

class Tokenize final : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("TEXT", "", text_, "The text; by default, all of standard input");
    options.Add("-m,--model", "MODEL", model_, "A checkpoint, or a folder with its tokenizer",
                Options::Kind::kRequired);
    options.Add("--chat-template", "FILE", chat_template_, "A Jinja file that replaces the checkpoint's chat template");
    options.AddSwitch("--jsonl", jsonl_, "Answer each line of standard input as /tokenize would");
  }

  Status Run() override {
    if (jsonl_ && text_) return Invalid("--jsonl reads its requests from standard input; leave out TEXT");
    const StatusOr<std::string> chat_template =
        chat_template_ ? text::ReadChatTemplate(*chat_template_) : std::string();
    RETURN_IF_ERROR(At("--chat-template", chat_template.status()));
    ASSIGN_OR_RETURN(const model::TokenizerSource source, model::FetchTokenizer(model_));
    ASSIGN_OR_RETURN(const text::TextModel model, text::LoadTextModel(source, *chat_template));
    if (jsonl_) return AnswerLines(model);
    const std::string text = text_ ? *text_ : WithoutByteOrderMark(ReadStandardInput());
    ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, model.tokenizer->Encode(text, {.add_bos = true}));
    return PrintLine(tokens);
  }

 private:
  std::string model_;
  std::optional<std::string> text_;
  std::optional<std::string> chat_template_;
  bool jsonl_ = false;
};

}  // namespace

std::unique_ptr<Command> NewTokenizeCommand() { return std::make_unique<Tokenize>(); }

}  // namespace caravan::cli
