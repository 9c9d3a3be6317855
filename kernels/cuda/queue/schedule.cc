#include "kernels/cuda/queue/schedule.h"

#include <algorithm>

namespace caravan::kernels::cuda {

Region::Region(const Heads& heads) {
  const Rows& rows = heads.first;
  if (rows.count == 0 || heads.count == 0) return;
  constexpr int64_t kFloat = sizeof(float);
  const int64_t row_width = int64_t{heads.count - 1} * heads.stride + rows.width;
  *this = Region(rows.data, ((rows.count - 1) * rows.stride + row_width) * kFloat);
  const bool by_head = heads.count > 1 && heads.stride > 0 && rows.stride % heads.stride == 0;
  period = (by_head ? heads.stride : rows.stride) * kFloat;
  width = (by_head ? rows.width : row_width) * kFloat;
}

bool Region::Overlaps(const Region& other) const {
  if (std::max(begin, other.begin) >= std::min(end, other.end)) return false;
  if (period == 0 || period != other.period) return true;
  if (other.begin < begin) return other.Overlaps(*this);
  const auto offset = static_cast<int64_t>(other.begin - begin) % period;
  return offset < width || offset + other.width > period;
}

bool Access::Writes(const Region& region) const {
  return std::ranges::any_of(writes, [&](const Region& written) { return written.Overlaps(region); });
}

bool Access::ConflictsWith(const Access& other) const {
  const auto written_here = [&](const Region& region) { return Writes(region); };
  return std::ranges::any_of(other.reads, written_here) || std::ranges::any_of(other.writes, written_here) ||
         std::ranges::any_of(reads, [&](const Region& region) { return other.Writes(region); });
}

std::vector<Scheduled> Schedule(std::span<const Access> launches) {
  constexpr int kWindow = 8;  // launches further apart than this are taken to conflict
  const int count = static_cast<int>(launches.size());
  std::vector<int> levels(count);
  std::vector<Scheduled> schedule;
  for (int i = 0, floor = 0; i < count; ++i) {
    if (i > kWindow) floor = std::max(floor, levels[i - kWindow - 1] + 1);
    levels[i] = floor;
    for (int j = i - 1; j >= std::max(i - kWindow, 0); --j) {
      if (levels[j] >= levels[i] && launches[i].ConflictsWith(launches[j])) levels[i] = levels[j] + 1;
    }
    schedule.push_back({i, LaunchMode::kSerial});
  }
  std::ranges::stable_sort(schedule, {}, [&](const Scheduled& s) {
    return std::pair(levels[s.launch], !launches[s.launch].streams_weights);
  });
  for (int i = 1; i < count; ++i) {
    if (levels[schedule[i].launch] != levels[schedule[i - 1].launch]) continue;
    schedule[i].mode = LaunchMode::kConcurrent;
    if (schedule[i - 1].mode == LaunchMode::kSerial) schedule[i - 1].mode = LaunchMode::kFirstConcurrent;
  }
  return schedule;
}

}  // namespace caravan::kernels::cuda
