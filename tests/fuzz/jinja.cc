// Parses and renders the input as a chat template.

#include "coordinator/text/jinja/template.h"
#include "coordinator/text/utf8.h"
#include "tests/coordinator/text/jinja_cases.h"
#include "tests/fuzz/target.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace text;

// The default step budget would last for a minute under sanitizers.
constexpr size_t kSteps = 20'000;

// This character occurs only in untrusted variables, unless the template itself contains it or an escape for it.
constexpr std::string_view kUntrusted = "é";

}  // namespace

std::vector<std::string> FuzzSeeds() {
  std::vector<std::string> seeds;
  for (const auto& [source, expected] : kJinjaCases) seeds.emplace_back(source);
  return seeds;
}

bool Fuzz(std::string_view input) {
  const StatusOr<jinja::Template> parsed = jinja::Template::Parse(input);
  if (!parsed.ok()) return false;
  const StatusOr<MarkedText> text = parsed->Render(JinjaVariables(), kSteps);
  if (!text.ok()) return false;
  EXPECT_OK(CheckUtf8(text->str()));
  const bool template_may_have_it = input.find_first_of("\\\xC3") != std::string_view::npos;
  for (const auto [begin, end] : text->trusted()) {
    EXPECT_TRUE(begin < end && end <= text->size());
    EXPECT_TRUE(template_may_have_it || text->str().substr(begin, end - begin).find(kUntrusted) == std::string::npos);
  }
  return true;
}

}  // namespace caravan::test
