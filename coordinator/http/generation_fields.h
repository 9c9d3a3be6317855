// The parts of a request that every API spells alike.
#pragma once

#include <string_view>

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/http/generation.h"
#include "coordinator/http/request_fields.h"

namespace caravan {

// Asks for one reply to `prompt`, with the sampling that the model's publisher recommends for it.
GenerationRequest RequestFor(ChatPrompt prompt, const TextModel& text);

// Sampling, stop tokens and `stream`, with the extensions of vLLM and llama.cpp. Those that Caravan lacks are refused.
void ReadSettings(Fields& fields, const TextModel& text, const ClusterStatus& cluster, GenerationRequest& request);

// The field is a string or a list of them.
void ReadStopStrings(Fields& fields, std::string_view name, GenerationRequest& request);

// Whether `prompt` and a reply of one token, if the request asks for any, fit the context.
bool Fits(const ChatPrompt& prompt, const GenerationRequest& request, int context);

// Fails in the words of OpenAI's API for a prompt that is empty or does not fit, which came from `field`.
Status CheckRoom(std::string_view field, const GenerationRequest& request, int context);

}  // namespace caravan
