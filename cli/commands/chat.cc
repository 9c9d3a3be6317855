// caravan chat: a conversation with a running cluster.

#include "cli/client/terminal_chat.h"
#include "cli/flags.h"

namespace caravan::cli {
namespace {

class ChatCommand final : public Command {
 public:
  void Declare(Options& options) override {
    generation_.Declare(options);
    client_.Declare(options);
  }

  Status Run() override { return Chat(client_.endpoint(), generation_); }

 private:
  GenerationFlags generation_;
  ClientFlags client_;
};

}  // namespace

std::unique_ptr<Command> NewChatCommand() { return std::make_unique<ChatCommand>(); }

}  // namespace caravan::cli
