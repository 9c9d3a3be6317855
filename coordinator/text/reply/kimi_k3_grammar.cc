// The grammar of a reply in Kimi K3's markup.
#include <fmt/format.h>

#include <map>
#include <utility>

#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/reply/grammar_writer.h"
#include "coordinator/text/reply/kimi_k3_markup.h"
#include "coordinator/text/reply/marker.h"

namespace caravan::text {
namespace {

using grammar::Grammar;
using grammar::JsonType;
using grammar::Language;
using grammar::Matching;
using grammar::Variant;

// Reasoning and the response may lack their closing tags, as the model sometimes leaves them out.
class KimiK3GrammarWriter final : public GrammarWriter {
 public:
  KimiK3GrammarWriter(const KimiK3Markers& markers, ReplyRules& rules) : GrammarWriter(rules, {}), markers_(markers) {}

 private:
  RuleId Open(std::string_view name) { return g_.Sequence({open_, g_.Literal(name), separator_}); }
  RuleId Close(std::string_view name) { return g_.Sequence({close_, g_.Literal(name), separator_}); }

  RuleId Reply(RuleId call) override {
    const RuleId text = g_.Free({markers_.open, markers_.close});
    const RuleId next = g_.Sequence({open_, g_.Literal("call tool=\"")});
    const RuleId end = g_.Optional(Close("message"));
    const RuleId calls =
        g_.Sequence({Open("tools"), Calls(next, next, call, rules_.parallel), g_.Optional(Close("tools")), end});
    const RuleId close = g_.Optional(Close("response"));
    const RuleId space = json_.space();
    const RuleId json = g_.Sequence({JsonAnswer(), close, end});
    const RuleId response = IsAnswerFree() ? g_.Sequence({text, close, g_.Choice({calls, end})})
                                           : g_.Sequence({space, g_.Choice({json, g_.Sequence({close, calls})})});
    if (rules_.start != ReplyStart::kInReasoning) return response;
    return g_.Sequence({text, g_.Optional(Close("think")),
                        g_.Choice({g_.Sequence({Open("response"), response}), calls,
                                   IsAnswerFree() ? Grammar::kEmpty : Grammar::kNever})});
  }

  RuleId Call(const std::string& name, RuleId arguments) override {
    return g_.Sequence({g_.Literal(name + "\" index=\""), index_, quote_, separator_, arguments, close_call_});
  }

  RuleId Arguments(ShapeId shape) override {
    static const Language names = Matching(R"([^"&]*)");
    const auto rest = [&](const std::string* /*name*/, ShapeId value) {
      const auto [entry, added] = argument_rules_.try_emplace(value);
      if (added) entry->second = Argument(value);
      return entry->second;
    };
    return g_.Choice(
        {Members(shape, {open_argument_, open_argument_, EscapeAttribute, {.language = names, .closer = '"'}, rest}),
         g_.Sequence({open_json_, JsonObject(shape), close_json_})});
  }

  // All that follows a key.
  RuleId Argument(ShapeId shape) {
    std::vector<RuleId> options;
    for (int number = 0; number <= static_cast<int>(JsonType::kObject); ++number) {
      const auto type = static_cast<JsonType>(number);
      const RuleId value = type == JsonType::kString
                               ? json_.RawString(shape, grammar::kNoByte)
                               : json_.Value(shape, [&](const Variant& variant) { return variant.type == type; });
      if (value == Grammar::kNever) continue;
      const auto [entry, added] = type_rules_.try_emplace(type);
      if (added) entry->second = g_.Literal(fmt::format(R"(" type="{}")", NameOf(type)));
      options.push_back(g_.Sequence({entry->second, separator_, value}));
    }
    return g_.Sequence({g_.Choice(std::move(options)), close_argument_});
  }

  const KimiK3Markers markers_;
  const RuleId open_ = g_.Control(markers_.open);
  const RuleId close_ = g_.Control(markers_.close);
  const RuleId separator_ = g_.Control(markers_.separator);
  const RuleId index_ = Marker(Marker::kNumber).AddRule(json_.space(), g_);
  const RuleId quote_ = g_.Literal("\"");
  const RuleId open_argument_ = g_.Sequence({open_, g_.Literal("argument key=\"")});
  const RuleId close_argument_ = Close("argument");
  const RuleId open_json_ = Open("json type=\"object\"");
  const RuleId close_json_ = Close("json");
  const RuleId close_call_ = Close("call");
  std::map<JsonType, RuleId> type_rules_;
  std::map<ShapeId, RuleId> argument_rules_;
};

}  // namespace

Status KimiK3ReplyFormat::WriteGrammar(ReplyRules& rules) const { return KimiK3GrammarWriter(markers_, rules).Write(); }

}  // namespace caravan::text
