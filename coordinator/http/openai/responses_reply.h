// The replies of OpenAI's responses.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan {

// The model calls a free-form tool as a function with this one string.
inline constexpr const char* kFreeFormArgument = "input";

// A tool as the client knows it.
struct ResponseTool {
  std::string name;
  std::string space;  // its namespace, if it has one
  bool free_form = false;
};

struct ResponseOptions {
  std::map<std::string, ResponseTool> tools;  // by the name that the model calls
  bool logprobs = false;
  bool packed_reasoning = false;  // whether a reasoning item has `encrypted_content`
  bool prewarm = false;           // no output is wanted, so none is missing
};

// `echoed` has the fields that a response repeats of its request. `tokenizer` must outlive the result.
std::unique_ptr<ReplyFormat> ResponsesFormat(const Tokenizer& tokenizer, Json echoed, ResponseOptions options);

}  // namespace caravan
