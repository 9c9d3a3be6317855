// The language of a model's replies: the grammar that constrains one, and the parser that reads it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/grammar/schema.h"
#include "coordinator/text/marked_text.h"
#include "coordinator/text/reply_parser.h"

namespace caravan::text {

class ReplyFormat;

// Where the prompt leaves the model.
enum class ReplyStart { kInReasoning, kMayReason, kInContent };

// What one request allows its reply to say: which tools it may or must call, and the format of its answer.
struct ReplyRules {
  struct Tool {
    std::string name;
    grammar::ShapeId arguments;
    bool strict = false;
  };

  // Returns null if no tool that may be called has this name.
  const Tool* FindTool(std::string_view name) const;

  const ReplyFormat* format = nullptr;
  ReplyStart start = ReplyStart::kInContent;
  std::vector<Tool> tools;  // those that may be called
  bool must_call = false;
  bool parallel = true;
  std::optional<grammar::ShapeId> answer;
  std::string answer_field;  // names the response format if its grammar cannot be written

  grammar::Shapes shapes;
  grammar::Grammar grammar;
  grammar::RuleId reply = grammar::Grammar::kNever;  // the sequence that a whole reply matches

  // Where strings are written without quotes, this has a sequence for the other values of each argument's shape.
  std::map<grammar::ShapeId, grammar::RuleId> non_strings;
};

// Thread-safe.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  // One line that shows how the model writes a call. A failure gives the reason why it cannot call tools.
  virtual StatusOr<std::string> DescribeCalls() const = 0;

  virtual ReplyStart StartAfter(const MarkedText& prompt) const = 0;

  // Sets `grammar`, `reply` and `non_strings` from the rest of the rules. A tool whose schema nothing satisfies is
  // refused if it is strict, and otherwise takes any arguments.
  virtual Status WriteGrammar(ReplyRules& rules) const = 0;

  // `rules` is null for a reply that may call no tool. The parser must not outlive this format.
  virtual std::unique_ptr<ReplyParser> NewParser(bool in_reasoning, std::shared_ptr<const ReplyRules> rules) const = 0;
};

// Whether the template itself wrote `marker` at the end of the prompt, apart from whitespace.
bool PromptEndsWith(const MarkedText& prompt, std::string_view marker);

}  // namespace caravan::text
