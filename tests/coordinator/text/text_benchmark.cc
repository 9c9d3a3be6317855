// The times of masks and of long prompts, on Kimi's real vocabulary. Needs the reference data.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "coordinator/text/gguf_text.h"
#include "model/checkpoint.h"
#include "tests/coordinator/text/reply_support.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace model;
using namespace text;

using Clock = std::chrono::steady_clock;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// K2-Horizon's own vocabulary is not in the reference data, so its template, splitting and tags get Kimi's tokens.
TextModel Load(const std::string& family) {
  if (family != "k2-horizon") return ReferenceModel("models/" + family);
  constexpr int kVocabulary = 163'840;
  Metadata::Values keys = Must(TextAsGgufKeys({ReferencePath("models/kimi-k2")}, kVocabulary));
  const Metadata tiny(Must(TextAsGgufKeys({ReferencePath("fixtures/k2-horizon-tiny-mxfp8")}, 512)));
  auto& tokens = std::get<std::vector<std::string>>(keys["tokenizer.ggml.tokens"]);
  const auto tags = Must(tiny.Strings("tokenizer.ggml.tokens")).last(20);
  std::ranges::copy(tags, tokens.end() - 256);
  keys["tokenizer.ggml.pre"] = family;
  keys["tokenizer.chat_template"] = std::string(Must(tiny.String("tokenizer.chat_template")));
  return Must(FromGguf(keys));
}

// Thirty tools of about ten parameters, with the kinds that the tests know, and bounded strings and patterns.
Json AgentTools() {
  Json tools;
  size_t next = 0;
  for (int tool = 0; tool < 30; ++tool) {
    Json schema = {{"type", "object"}, {"required", {"path", "title"}}, {"additionalProperties", false}};
    Json& properties = schema["properties"];
    properties["path"] = {{"type", "string"}, {"description", "The absolute path of the file."}};
    properties["title"] = {{"type", "string"}, {"minLength", 1}, {"maxLength", 20 + 5 * tool}};
    properties["slug"] = {{"type", "string"}, {"pattern", fmt::format("^[a-z][a-z0-9-]{{0,{}}}$", 30 + tool % 3)}};
    while (properties.size() < 10) {
      const Json& sample = SchemaCases()[next++ % SchemaCases().size()];
      if (!sample["schema"].contains("$defs")) properties[StringOf(sample["name"])] = sample["schema"];
    }
    tools.push_back(Tool(fmt::format("tool_{}", tool), schema));
  }
  return {{"tools", tools}, {"tool_choice", "required"}};
}

struct Times {
  std::vector<double> masks;
  std::vector<double> steps;
  int replies = 0;

  // Follows random replies for this many tokens.
  Times(const Dialect& dialect, const Json& request, int tokens, int seed) {
    std::mt19937 random(seed);
    const Tokens closers = Closers(dialect.model);
    std::shared_ptr<const Constraint> point;
    for (int i = 0; i < tokens; ++i) {
      replies += point == nullptr ? 1 : 0;
      if (point == nullptr) point = Must(dialect.Render(request)).constraint;
      Clock::time_point start = Clock::now();
      const std::shared_ptr<const TokenMask> mask = point->Allowed();
      masks.push_back(MillisecondsSince(start));
      const TokenId token = DrawToken(*mask, closers, random);
      start = Clock::now();
      point = point->After(token);
      steps.push_back(MillisecondsSince(start));
      if (std::ranges::count(dialect.model.stop_tokens, token) > 0) point = nullptr;
    }
  }
};

double Percentile(std::vector<double> times, double share) {
  std::ranges::sort(times);
  return times[static_cast<size_t>(share * static_cast<double>(times.size() - 1))];
}

// `first` is a process's first constrained request, which also arranges the vocabulary. `new` is from a request with a
// schema not seen before to its first mask, and `cold` is over the tokens that follow. `warm` is over other replies.
void Masks(benchmark::State& state, const std::string& family, const std::vector<Json>& requests) {
  const Dialect dialect = {family, Load(family)};
  const auto first_mask = [&](const Json& request) {
    const Clock::time_point start = Clock::now();
    Must(dialect.Render(request)).constraint->Allowed();
    return MillisecondsSince(start);
  };
  const int tokens = 10'000 / static_cast<int>(requests.size());
  for ([[maybe_unused]] const auto iteration : state) {
    state.counters["first_ms"] = first_mask(SchemaFormat({{"const", 1}}));
    std::vector<double> fresh, cold, warm, steps;
    for (const Json& request : requests) {
      fresh.push_back(first_mask(request));
      std::ranges::copy(Times(dialect, request, tokens, 1).masks, std::back_inserter(cold));
    }
    for (const Json& request : requests) {
      const Times times(dialect, request, tokens, 2);
      std::ranges::copy(times.masks, std::back_inserter(warm));
      state.counters["replies"] += times.replies;
      std::ranges::copy(times.steps, std::back_inserter(steps));
    }
    state.counters["new_max_ms"] = Percentile(fresh, 1);
    state.counters["cold_max_ms"] = Percentile(cold, 1);
    state.counters["warm_p50_ms"] = Percentile(warm, 0.5);
    state.counters["warm_p99_ms"] = Percentile(warm, 0.99);
    state.counters["after_p99_us"] = 1000 * Percentile(steps, 0.99);
  }
}

// An agent's conversation about this project's own source, in turns of about `turn_bytes`.
Json AgentConversation(const TextModel& model, size_t turn_bytes) {
  constexpr size_t kTokens = 200'000;
  std::string source;
  for (const auto& file : std::filesystem::recursive_directory_iterator(SourcePath("coordinator"))) {
    if (file.is_regular_file()) source += ReadFile(file.path());
  }
  std::erase_if(source, [](char byte) { return (byte & 0x80) != 0; });
  size_t at = 0;
  const auto text = [&] {
    at = (at + turn_bytes) % (source.size() - turn_bytes);
    return source.substr(at, turn_bytes) + " é";
  };
  Json request = AgentTools();
  Json& messages = request["messages"];
  for (size_t tokens = 0, rounds = 1; tokens < kTokens;
       rounds = 1 + messages.size() / 4 * (kTokens - tokens) / tokens) {
    for (size_t round = 0; round < rounds; ++round) {
      const Json call = {{"id", "x"},
                         {"function", {{"name", "tool_1"}, {"arguments", R"({"path": "/a", "title": "b"})"}}}};
      messages.push_back({{"role", "user"}, {"content", text()}});
      messages.push_back({{"role", "assistant"}, {"reasoning_content", "Let me look."}, {"tool_calls", {call}}});
      messages.push_back({{"role", "tool"}, {"tool_call_id", "x"}, {"content", text()}});
      messages.push_back({{"role", "assistant"}, {"content", text()}});
    }
    tokens = Must(RenderChat(model, request)).tokens.size();
  }
  return request;
}

void Prompts(benchmark::State& state, const std::string& family) {
  const TextModel model = Load(family);
  const Json request = AgentConversation(model, state.range(0));
  for ([[maybe_unused]] const auto iteration : state) {
    state.counters["tokens"] = static_cast<double>(Must(RenderChat(model, request)).tokens.size());
  }
  state.counters["messages"] = static_cast<double>(request["messages"].size());
}

}  // namespace
}  // namespace caravan::test

int main(int argc, char** argv) {
  using namespace caravan;
  using namespace caravan::text;
  benchmark::Initialize(&argc, argv);
  std::vector<Json> formats;
  for (const Json& sample : test::SchemaCases()) formats.push_back(test::SchemaFormat(test::Wrapped(sample["schema"])));
  for (const std::string family : {"kimi-k2", "kimi-k3", "k2-horizon"}) {
    for (const auto& [name, requests] :
         {std::pair("formats", formats), std::pair("tools", std::vector<Json>(1, test::AgentTools()))}) {
      benchmark::RegisterBenchmark(fmt::format("masks/{}/{}", family, name).c_str(), test::Masks, family, requests)
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    }
    benchmark::RegisterBenchmark(("prompts/" + family).c_str(), test::Prompts, family)
        ->ArgName("turn_bytes")
        ->Arg(20)
        ->Arg(100)
        ->Arg(10'000)
        ->Iterations(5)
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
