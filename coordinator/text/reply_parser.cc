#include "coordinator/text/reply_parser.h"

#include "coordinator/text/tokenizer.h"

namespace caravan::text {
namespace {

class PlainTextParser final : public ReplyParser {
 public:
  explicit PlainTextParser(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void Add(TokenId token, TextDelta& bytes) override {
    if (!tokenizer_.IsSpecial(token)) bytes.content += tokenizer_.Bytes(token);
  }
  void Finish(TextDelta& /*bytes*/) override {}
  bool in_reasoning() const override { return false; }

 private:
  const Tokenizer& tokenizer_;
};

}  // namespace

std::unique_ptr<ReplyParser> NewPlainTextParser(const Tokenizer& tokenizer) {
  return std::make_unique<PlainTextParser>(tokenizer);
}

}  // namespace caravan::text
