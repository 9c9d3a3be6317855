// Times an all-reduce of rows of Kimi's hidden size over each transport, and a swap of the same rows over gRPC.
#include <benchmark/benchmark.h>

#include <array>
#include <chrono>

#include "proto/transport/transport.h"
#include "tests/worker/group/local_group.h"

namespace caravan::test {
namespace {

using namespace proto;

constexpr int64_t kHidden = 7168;

// `swap` makes one member's side of an exchange.
template <class Swap>
void Time(benchmark::State& state, int members, const Swap& swap) {
  const std::vector<float> rows(state.range(0) * kHidden);
  std::vector<std::jthread> others;
  for (int member = 1; member < members; ++member) {
    others.emplace_back([&swap, member, own = rows, count = state.max_iterations]() mutable {
      for (int64_t i = 0; i < count; ++i) swap(member, own);
    });
  }
  std::vector<float> own = rows;
  for ([[maybe_unused]] auto iteration : state) swap(0, own);
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(std::span(rows).size_bytes()));
}

void Add(benchmark::State& state, const char* layout) {
  LocalGroup group(layout);
  group.Connect();
  Time(state, group.size(),
       [&](int member, std::vector<float>& rows) { CARAVAN_CHECK(group.exchanges[member]->Add(rows).ok()); });
}

// Each member's own thread polls its transport, which is gRPC at its best: a worker would add a hand-off.
void SwapOverGrpc(benchmark::State& state) {
  const Credentials credentials = Credentials::Generate();
  const std::array ends{Transport::Listen({"127.0.0.1", 0}, credentials).value(),
                        Transport::Listen({"127.0.0.1", 0}, credentials).value()};
  std::array connections{ends[0]->Dial(ends[1]->address()).value(), ends[1]->Dial(ends[0]->address()).value()};
  for (int opened = 0, turn = 0; opened < 2; ++turn) {
    if (ends[turn % 2]->Next(std::chrono::steady_clock::now() + std::chrono::milliseconds(1))) ++opened;
  }
  Time(state, 2, [&](int member, std::vector<float>& rows) {
    ends[member]->Send(connections[member], StageInput{.activations = rows});
    while (true) {
      const auto event = ends[member]->Next(std::chrono::steady_clock::now() + std::chrono::seconds(1));
      if (event && std::holds_alternative<PeerMessage>(event->what)) break;
    }
  });
}

void Tokens(benchmark::internal::Benchmark* run) {
  run->ArgName("tokens")->Arg(1)->Arg(16)->Arg(512)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(Add, shared_memory, "aa")->Apply(Tokens);
BENCHMARK_CAPTURE(Add, tcp, "ab")->Apply(Tokens);
BENCHMARK_CAPTURE(Add, tls, "AB")->Apply(Tokens);
BENCHMARK_CAPTURE(Add, four_in_shared_memory, "aaaa")->Apply(Tokens);
BENCHMARK(SwapOverGrpc)->ArgName("tokens")->Arg(1)->UseRealTime()->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace caravan::test
