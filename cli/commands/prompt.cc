// caravan prompt: one answer from a running cluster.

#include "cli/client/terminal_chat.h"
#include "cli/flags.h"

namespace caravan::cli {
namespace {

class PromptCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("TEXT", "", text_, "The user's message; - reads it from standard input");
    options.Add("-p,--prompt", "TEXT", flag_text_, "The same as TEXT");
    generation_.Declare(options);
    client_.Declare(options);
  }

  Status Run() override {
    if (text_.has_value() == flag_text_.has_value()) {
      return Invalid("give one message, as in `caravan prompt \"Hello\"`, or - to read it from standard input");
    }
    ASSIGN_OR_RETURN(const std::string prompt, ReadPrompt(text_.value_or(flag_text_.value_or(""))));
    return AnswerPrompt(client_.endpoint(), generation_, prompt);
  }

 private:
  std::optional<std::string> text_;
  std::optional<std::string> flag_text_;
  GenerationFlags generation_;
  ClientFlags client_;
};

}  // namespace

std::unique_ptr<Command> NewPromptCommand() { return std::make_unique<PromptCommand>(); }

}  // namespace caravan::cli
