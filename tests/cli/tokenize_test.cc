#include <iostream>
#include <map>
#include <sstream>

#include "cli/command.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace cli;

struct Outcome {
  Status status;
  std::string printed;
};

// Runs the command on a folder that holds a tokenizer and no weights.
Outcome Tokenize(std::map<std::string, std::string> arguments, const std::string& input = "") {
  const TempDir folder;
  WriteFile(folder / "tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})");
  WriteFile(folder / "chat_template.jinja", "b{{ messages[0].content }}");
  arguments["-m,--model"] = folder.path();

  const std::unique_ptr<Command> command = NewTokenizeCommand();
  Options options;
  command->Declare(options);
  for (const Options::Option& option : options.all()) {
    if (!arguments.contains(option.names)) continue;
    EXPECT_OK(option.set(arguments[option.names]));
  }
  const std::istringstream typed(input);
  std::streambuf* const terminal = std::cin.rdbuf(typed.rdbuf());
  testing::internal::CaptureStdout();
  const Status status = command->Run();
  std::cin.rdbuf(terminal);
  return {status, testing::internal::GetCapturedStdout()};
}

TEST(Tokenize, TakesItsTextFromTheArgumentOrStandardInput) {
  EXPECT_EQ(Tokenize({{"TEXT", "aab"}}).printed, "[0,2]\n");
  EXPECT_EQ(Tokenize({{"TEXT", ""}}, "a").printed, "[]\n");
  EXPECT_EQ(Tokenize({}, "\uFEFFba").printed, "[1,0]\n");
  EXPECT_THAT(Tokenize({}, "a\xFF").status, FailsWith("not valid UTF-8"));
}

TEST(Tokenize, AnswersEveryLineEvenAfterAWrongOne) {
  const Outcome outcome = Tokenize({{"--jsonl", "true"}},
                                   "{\"prompt\": \"ab\"}\r\n\n{\"prompt\n"
                                   R"({"messages": [{"role": "user", "content": "a"}]})");
  EXPECT_THAT(outcome.status, FailsWith("line 3: "));
  EXPECT_THAT(outcome.printed, testing::StartsWith("{\"tokens\":[2],\"count\":1}\n{\"error\":"));
  EXPECT_THAT(outcome.printed, testing::EndsWith("}}\n{\"tokens\":[1,0],\"count\":2}\n"));
}

}  // namespace
}  // namespace caravan::test
