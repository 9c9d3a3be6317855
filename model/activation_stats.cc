#include "model/activation_stats.h"

#include <cstring>

namespace caravan::model {
namespace {

struct StatsHeader {
  int64_t file, offset, first_column, count;
};

}  // namespace

void ActivationStats::Add(std::span<const float> input) {
  CARAVAN_CHECK(input.size() == squares.size());
  ++count;
  for (size_t i = 0; i < input.size(); ++i) squares[i] += input[i] * input[i];
}

std::string ActivationStats::Encode() const {
  const StatsHeader header{rows.file, rows.offset, first_column, count};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  return bytes.append(reinterpret_cast<const char*>(squares.data()), squares.size() * sizeof(float));
}

StatusOr<ActivationStats> ActivationStats::Decode(std::string_view bytes) {
  StatsHeader header{};
  if (bytes.size() <= sizeof header || bytes.size() % sizeof(float) != 0) {
    return Invalid("activation statistics cannot be {} bytes long", bytes.size());
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes.remove_prefix(sizeof header);
  ActivationStats stats({static_cast<int>(header.file), header.offset}, static_cast<int>(header.first_column),
                        static_cast<int>(bytes.size() / sizeof(float)));
  stats.count = header.count;
  std::memcpy(stats.squares.data(), bytes.data(), bytes.size());
  return stats;
}

}  // namespace caravan::model
