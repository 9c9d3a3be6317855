#include "base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <memory>
#include <string>

namespace caravan {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return kLevels.at(static_cast<size_t>(level));
}

spdlog::logger MakeLogger(std::string_view name, LogLevel threshold) {
  spdlog::logger logger(std::string(name), std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern("%T %n %^%l%$: %v");
  logger.set_level(ToSpdlog(threshold));
  return logger;
}

spdlog::logger& Logger() {
  static spdlog::logger logger = MakeLogger("caravan", LogLevel::kWarning);
  return logger;
}

}  // namespace

void StartLogging(std::string_view name, LogLevel threshold) { Logger() = MakeLogger(name, threshold); }

void WriteLog(LogLevel level, std::string_view line) { Logger().log(ToSpdlog(level), line); }

}  // namespace caravan
