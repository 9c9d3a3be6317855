#include "coordinator/text/reply/reply_syntax.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

namespace caravan::text {

Marker CallSyntax::Opening() const {
  return open_section.empty() ? open_call : open_section + Marker(Marker::kSpace) + open_call;
}

std::vector<Marker> CallSyntax::Openings() const {
  std::vector<Marker> openings = {Opening()};
  openings.insert(openings.end(), other_openings.begin(), other_openings.end());
  return openings;
}

bool CallSyntax::IsBare() const {
  const Marker trigger = Opening().Trigger();
  const bool in_brackets = trigger.FirstByte() == '[' && trigger.symbols().back() == ']';
  return !trigger.FirstControl() && !in_brackets && std::ranges::count(trigger.symbols(), '<') == 0;
}

std::vector<Marker> CallSyntax::Triggers() const {
  std::vector<Marker> triggers = Openings();
  if (!IsBare()) std::ranges::transform(triggers, triggers.begin(), &Marker::Trigger);
  return triggers;
}

std::string CallSyntax::Describe(const Tokenizer& tokenizer) const {
  const auto text = [&](const Marker& marker) { return marker.Text(tokenizer); };
  const std::string name = numbered_name ? numbered_name->prefix + "NAME" + numbered_name->before_number + "N" : "NAME";
  std::string members = text(close_name).ends_with(':') ? " {...}" : "{...}";
  if (arguments != Arguments::kJson) {
    members = text(open_key) + "KEY" +
              (open_type.empty() ? text(open_value) : text(open_type) + "TYPE" + text(open_typed_value)) + "VALUE" +
              text(close_value) + (arguments == Arguments::kNestedTags ? "KEY" + text(open_value) : "");
  }
  const std::string call = text(Opening()) + name + text(close_name) + members + text(close_call) + text(close_section);
  // Leave out most of the optional whitespace, as a person would.
  return absl::StrReplaceAll(
             call, {{"\n", ""}, {"> ", ">"}, {" <", "<"}, {"[ ", "["}, {" ]", "]"}, {"{ ", "{"}, {" }", "}"}}) +
         (parallel ? "" : ", one call in a reply");
}

}  // namespace caravan::text
