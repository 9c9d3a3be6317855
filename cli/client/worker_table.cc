#include "cli/client/worker_table.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/size.h"
#include "cli/table.h"

namespace caravan::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Range(const Json& range) {
  return range.is_null() ? "-" : fmt::format("{}-{}", range.at(0).get<int>(), range.at(1).get<int>());
}

}  // namespace

std::string WorkerTable(const Json& workers) {
  std::vector<Row> rows = {{"worker", "pid", "stage", "layers", "experts", "threads", "weights", "resident", "planned",
                            "locked", "major faults"}};
  for (const Json& worker : workers) {
    rows.push_back({worker.at("name"), worker.at("pid").is_null() ? "absent" : worker.at("pid").dump(),
                    worker.at("stage").dump(), Range(worker.at("layers")), Range(worker.at("experts")),
                    worker.at("threads").dump(), FormatBytes(worker.at("weight_bytes")),
                    FormatBytes(worker.at("resident_bytes")), FormatBytes(worker.at("planned_bytes")),
                    FormatBytes(worker.at("locked_bytes")), worker.at("major_faults").dump()});
  }
  return FormatTable(rows, 1);
}

}  // namespace caravan::cli
