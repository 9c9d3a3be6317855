// A Jinja engine for chat templates. It is set up as in transformers: with trim_blocks, lstrip_blocks, loop controls,
// tojson, raise_exception and strftime_now. It also has what llama.cpp's versions of some templates need: from_json,
// and a list's append and pop. Each render works on its own copy of the variables.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <span>
#include <string_view>

#include "base/status.h"
#include "coordinator/text/marked_text.h"

namespace caravan::text::jinja {

struct Program;

struct Variables {
  const nlohmann::ordered_json& trusted;            // an object whose strings count as the template's own
  const nlohmann::ordered_json& untrusted;          // an object from a request
  std::span<const std::string_view> trusted_words;  // strings that are trusted wherever they come from
};

// Thread-safe. Depth, work and output are bounded, whatever the template and its variables.
class Template {
 public:
  // The default budget lasts for some seconds, and is enough for tens of thousands of messages.
  static constexpr size_t kMaxSteps = 40'000'000;

  static StatusOr<Template> Parse(std::string_view source);

  // The result's trusted bytes are those that came from the template or from trusted variables.
  StatusOr<MarkedText> Render(const Variables& variables, size_t max_steps = kMaxSteps) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace caravan::text::jinja
