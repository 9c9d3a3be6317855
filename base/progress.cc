#include "base/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/ratio.h"
#include "base/size.h"

namespace caravan {
namespace {

using namespace std::chrono_literals;

constexpr int kBarColumns = 16;
constexpr const char* kEraseLine = "\r\x1b[K";

std::string FormatWait(double seconds) {
  if (seconds < 90) return fmt::format("{:.0f} s", seconds);
  if (seconds < 90 * 60) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

// The bar must stay narrower than the terminal, because a line that wraps cannot be redrawn.
size_t UsableColumns() {
  winsize window{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col - 1 : 79;
}

}  // namespace

ProgressBar::ProgressBar(std::string label, Unit unit)
    : label_(std::move(label)), unit_(unit), terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (shown_ && terminal_) std::fputs(kEraseLine, stderr);
}

std::string ProgressBar::Amount(int64_t count) const {
  return unit_ == Unit::kBytes ? FormatBytes(count) : fmt::format("{} tokens", count);
}

void ProgressBar::Update(int64_t done, int64_t total) {
  if (total == 0) return;
  const Clock::time_point now = Clock::now();
  if (!shown_) {
    started_ = now;
    first_done_ = done;
  } else if (now - last_shown_ < (terminal_ ? 100ms : 10s)) {
    return;
  }
  shown_ = true;
  last_shown_ = now;

  const double share = std::clamp(Ratio(done, total), 0.0, 1.0);
  std::string figures = fmt::format("{}% of {}", static_cast<int>(share * 100), Amount(total));
  if (now - started_ >= 1s && done > first_done_) {
    const double rate = Ratio(done - first_done_, std::chrono::duration<double>(now - started_).count());
    figures += fmt::format(", {}/s, {} left", Amount(static_cast<int64_t>(rate)),
                           FormatWait((1 - share) * Ratio(total, rate)));
  }
  if (!terminal_) return Log(LogLevel::kInfo, "{}: {}", label_, figures);
  const std::string filled(static_cast<size_t>(share * kBarColumns), '=');
  const std::string line = fmt::format("[{:{}}] {}  {}", filled, kBarColumns, figures, label_);
  fmt::print(stderr, "{}{}", kEraseLine, line.substr(0, UsableColumns()));
}

}  // namespace caravan
