// The replies of OpenAI's Responses API.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "coordinator/http/generation.h"
#include "coordinator/text/request_json.h"

namespace caravan::http {

// The model sees a free-form (`custom`) tool as a function with one string argument of this name.
inline constexpr const char* kFreeFormArgument = "input";

// A tool as the client knows it.
struct ResponseTool {
  std::string name;
  std::string tool_namespace;  // its namespace, if it has one
  bool free_form = false;
};

struct ResponseOptions {
  std::map<std::string, ResponseTool> tools;  // by the name that the model calls
  bool logprobs = false;
  bool packed_reasoning = false;  // whether a reasoning item has `encrypted_content`
  bool prewarm = false;           // the request wants no output, so an empty response is complete
};

// `echoed` has the fields that a response repeats of its request. `tokenizer` must outlive the result.
std::unique_ptr<WireFormat> ResponsesFormat(const text::Tokenizer& tokenizer, text::Json echoed,
                                            ResponseOptions options);

}  // namespace caravan::http
