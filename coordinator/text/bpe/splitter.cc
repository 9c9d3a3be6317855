#include "coordinator/text/bpe/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

// A repeated group takes some stack for each repeat. Only the pages that are used cost memory.
constexpr size_t kMaxStackBytes = size_t{1} << 28;
constexpr uint32_t kMatchLimit = 1'000'000'000;

// Each thread has its own PCRE2 match data and JIT stack.
struct Workspace {
  Workspace() {
    CARAVAN_CHECK(match != nullptr && context != nullptr);
    pcre2_jit_stack_assign(context, nullptr, stack);
    pcre2_set_match_limit(context, kMatchLimit);
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    pcre2_match_data_free(match);
    pcre2_match_context_free(context);
    pcre2_jit_stack_free(stack);
  }

  pcre2_match_data* match = pcre2_match_data_create(1, nullptr);
  pcre2_match_context* context = pcre2_match_context_create(nullptr);
  pcre2_jit_stack* stack = pcre2_jit_stack_create(size_t{1} << 15, kMaxStackBytes, nullptr);
};

// PCRE2 has no \uXXXX, and its \s matches U+180E, which is not white space.
std::string ToPcre2(std::string_view pattern) {
  std::string translated;
  while (!pattern.empty()) {
    const std::string_view unit = pattern.substr(0, pattern.starts_with("\\u") ? 6 : pattern[0] == '\\' ? 2 : 1);
    if (unit == "\\s" || unit == "\\S") {
      translated += unit == "\\s" ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (unit.starts_with("\\u")) {
      translated += fmt::format("\\x{{{}}}", unit.substr(2));
    } else {
      translated += unit;
    }
    pattern.remove_prefix(unit.size());
  }
  return translated;
}

std::string ErrorMessage(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

StatusOr<Splitter> Splitter::Compile(const std::vector<std::string>& patterns) {
  constexpr size_t kMaxPatterns = 64;
  if (patterns.size() > kMaxPatterns) return Invalid("the pre-tokenizer has more than {} steps", kMaxPatterns);
  Splitter splitter;
  for (const std::string& pattern : patterns) {
    const std::string source = ToPcre2(pattern);
    int error = 0;
    size_t offset = 0;
    pcre2_code* code = pcre2_compile(Units(source), source.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C,
                                     &error, &offset, nullptr);
    if (code == nullptr) return Invalid("the pattern '{:.200}' is not supported: {}", pattern, ErrorMessage(error));
    splitter.patterns_.emplace_back(code, pcre2_code_free);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, matching is only slower
  }
  return splitter;
}

Status Splitter::Split(std::string_view text, size_t level, std::vector<std::string_view>& pieces) const {
  if (level == patterns_.size()) {
    if (!text.empty()) pieces.push_back(text);
    return OkStatus();
  }
  thread_local const Workspace workspace;
  for (size_t at = 0; at < text.size();) {
    const int result = pcre2_match(patterns_[level].get(), Units(text), text.size(), at,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, workspace.match, workspace.context);
    if (result == PCRE2_ERROR_NOMATCH) return Split(text.substr(at), level + 1, pieces);
    if (result < 0) return Invalid("the text has too long a word to be split: {}", ErrorMessage(result));
    const size_t* bounds = pcre2_get_ovector_pointer(workspace.match);
    const size_t begin = bounds[0];
    const size_t end = bounds[1];
    if (begin > at) RETURN_IF_ERROR(Split(text.substr(at, begin - at), level + 1, pieces));
    RETURN_IF_ERROR(Split(text.substr(begin, end - begin), level + 1, pieces));
    at = end;
  }
  return OkStatus();
}

std::vector<size_t> LongRunCuts(std::string_view text) {
  constexpr int kMaxCharacters = 400'000;
  constexpr int kMaxRun = 25'000;  // of whitespace, or of anything else

  std::vector<size_t> cuts;
  int characters = 0;
  int run = 0;
  bool in_space = false;
  for (size_t at = 0; text.size() > kMaxRun && at < text.size(); at += Utf8Length(text[at]), ++characters, ++run) {
    const bool space = IsSpace(FirstCodePoint(text.substr(at)));
    if (std::exchange(in_space, space) != space) run = 0;
    if (characters == kMaxCharacters || run == kMaxRun) {
      cuts.push_back(at);
      characters %= kMaxCharacters;
      run = 0;
    }
  }
  return cuts;
}

}  // namespace caravan::text
