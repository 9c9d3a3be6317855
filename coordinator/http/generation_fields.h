// The request fields that are the same in every API.
#pragma once

#include <string_view>

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/http/request_fields.h"

namespace caravan::http {

// Asks for one reply to `prompt`, with the sampling that the model's publisher recommends for it.
GenerationRequest RequestFor(text::ChatPrompt prompt, const text::TextModel& text);

// Reads the sampling parameters, stop tokens and `stream`, with the extensions of vLLM and llama.cpp. Extensions that
// Caravan lacks are refused.
void ReadGenerationSettings(Fields& fields, const text::TextModel& text, const coordinator::ClusterStatus& cluster,
                            GenerationRequest& request);

// Reads the field `name`, which is a string or a list of strings.
void ReadStopStrings(Fields& fields, std::string_view name, GenerationRequest& request);

// Whether `prompt` and a reply of one token, if the request asks for any, fit the context.
bool FitsContext(const text::ChatPrompt& prompt, const GenerationRequest& request, int context);

// Fails, with OpenAI's wording, if a prompt is empty or does not fit the context. The error names `field`.
Status CheckFitsContext(std::string_view field, const GenerationRequest& request, int context);

}  // namespace caravan::http
