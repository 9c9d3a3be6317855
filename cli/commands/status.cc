// caravan status: what a running cluster is doing.

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <map>

#include "base/size.h"
#include "cli/client/api_client.h"
#include "cli/client/worker_table.h"
#include "cli/flags.h"

namespace caravan::cli {
namespace {

using Json = ApiClient::Json;

int64_t Number(const Json& object, const char* key) { return object.at(key).get<int64_t>(); }
std::string Text(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

// Such as "3 of 4 tokens (75%)".
std::string TokenShare(int64_t part, int64_t whole) {
  const std::string counts = fmt::format("{} of {} tokens", part, whole);
  return whole == 0 ? counts : fmt::format("{} ({}%)", counts, 100 * part / whole);
}

std::string PromptCacheLine(const Json& status) {
  if (status.at("prefix_cache") == false) return "off";
  const Json& tokens = status.at("tokens");
  const int64_t cached = Number(tokens, "cached");
  const int64_t from_disk = Number(tokens, "from_disk");
  return fmt::format("holds {} tokens; has answered for {}{}", Number(status, "cached_pages") * kPageTokens,
                     TokenShare(cached, cached + Number(tokens, "prompt")),
                     from_disk > 0 ? fmt::format(", {} from disk", from_disk) : "");
}

std::string SpeculationLine(const Json& status) {
  if (status.at("speculation") == false) return "off";
  const Json& tokens = status.at("tokens");
  return fmt::format("drafts from {}; right for {}",
                     status.at("draft_model").is_null() ? "each sequence's own text" : Text(status, "draft_model"),
                     TokenShare(Number(tokens, "accepted"), Number(tokens, "drafted")));
}

std::string SpeedLine(const Json& status, const char* work) {
  const Json& measured = status.at("measured").at(work);
  const auto seconds = measured.at("seconds").get<double>();
  std::string line = seconds > 0 ? fmt::format("{:.1f} tokens/s so far", measured.at("tokens").get<double>() / seconds)
                                 : "none so far";
  if (const Json& prediction = status.at("prediction"); !prediction.is_null()) {
    line += fmt::format("; predicted {:.1f}", prediction.at(work).get<double>());
  }
  return line;
}

std::string GroupLines(const Json& workers) {
  std::map<int64_t, std::vector<Json>> stages;
  for (const Json& worker : workers) stages[Number(worker, "stage")].push_back(worker);
  std::string lines;
  for (const auto& [stage, members] : stages) {
    if (members.size() == 1) continue;
    std::vector<std::string> names;
    int64_t bytes = 0;
    for (const Json& member : members) {
      names.push_back(Text(member, "name"));
      bytes += Number(member, "group_bytes");
    }
    const Json& link = members.front().at("group_link");
    lines += fmt::format("group of stage {} ({}): {} exchanged{}\n", stage, fmt::join(names, ", "), FormatBytes(bytes),
                         link.is_null() ? "" : " over " + link.get<std::string>());
  }
  return lines;
}

std::string StorageLines(const Json& worker) {
  const auto bytes = [](const Json& cache, const char* key) { return FormatBytes(Number(cache, key)); };
  std::string lines;
  const Json& download = worker.at("download");
  if (!download.is_null() && Number(download, "done_bytes") < Number(download, "bytes")) {
    lines += fmt::format("{} has downloaded {} of {}\n", Text(worker, "name"), bytes(download, "done_bytes"),
                         bytes(download, "bytes"));
  }
  if (const Json& cache = worker.at("expert_cache"); !cache.is_null()) {
    lines +=
        fmt::format("expert cache of {} ({}): {} hits, {} misses, {} read\n", Text(worker, "name"),
                    bytes(cache, "bytes"), Number(cache, "hits"), Number(cache, "misses"), bytes(cache, "read_bytes"));
  }
  if (const Json& cache = worker.at("disk_cache"); !cache.is_null() && Number(cache, "held_bytes") > 0) {
    lines += fmt::format("disk cache of {} ({}): holds {}; {} read, {} written\n", Text(worker, "name"),
                         bytes(cache, "bytes"), bytes(cache, "held_bytes"), bytes(cache, "read_bytes"),
                         bytes(cache, "written_bytes"));
  }
  return lines;
}

void PrintStatus(const Json& status, const std::string& url) {
  const Json& workers = status.at("workers");
  fmt::print("{} at {}: {}", workers.empty() ? "the cluster" : Text(status, "model"), url, Text(status, "state"));
  if (status.at("state") == "starting") fmt::print(", {:.0f}% loaded", 100 * status.at("loaded").get<double>());
  if (!Text(status, "detail").empty()) fmt::print(" ({})", Text(status, "detail"));
  fmt::print("\n");
  if (workers.empty()) return;

  if (!status.at("change").is_null()) fmt::print("changing: {}\n", Text(status, "change"));
  if (const std::vector<std::string> standby = status.at("standby"); !standby.empty())
    fmt::print("standing by: {}\n", fmt::join(standby, ", "));
  fmt::print("requests: {} running, {} waiting\n", Number(status, "running"), Number(status, "waiting"));
  fmt::print("context: {} tokens; cache: {} of {} tokens free\n", Number(status, "context"),
             Number(status, "free_pages") * kPageTokens, Number(status, "cache_tokens"));
  fmt::print("prompt cache: {}\nspeculation: {}\n", PromptCacheLine(status), SpeculationLine(status));
  fmt::print("prefill: {}\ndecode: {}\n", SpeedLine(status, "prefill"), SpeedLine(status, "decode"));
  fmt::print("\n{}", WorkerTable(workers));
  std::string notes = GroupLines(workers);
  for (const Json& worker : workers) notes += StorageLines(worker);
  if (!notes.empty()) fmt::print("\n{}", notes);
}

class StatusCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.AddSwitch("--json", json_, "Print JSON");
    client_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create(client_.endpoint()));
    ASSIGN_OR_RETURN(const Json status, client.Get("/status"));
    if (json_) {
      fmt::print("{}\n", status.dump(2));
    } else {
      PrintStatus(status, client.url());
    }
    return OkStatus();
  }

 private:
  bool json_ = false;
  ClientFlags client_;
};

}  // namespace

std::unique_ptr<Command> NewStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace caravan::cli
