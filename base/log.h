// Log lines, on standard error. Thread-safe.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace caravan {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Names this process in its lines, and drops those below `threshold`. Call it before starting threads.
void StartLogging(std::string_view name, LogLevel threshold);

void WriteLog(LogLevel level, std::string_view line);

template <class... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace caravan
