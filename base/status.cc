#include "base/status.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace caravan {

Status SystemError(std::string_view action) {
  const int number = errno;
  return Error(absl::ErrnoToStatusCode(number), "{}: {}", action, std::generic_category().message(number));
}

Status At(std::string_view place, const Status& status) {
  return status.ok() ? status : Error(status.code(), "{}: {}", place, Message(status));
}

void CheckFailed(const char* file, int line, const char* condition) {
  fmt::print(stderr, "caravan: internal error at {}:{}: expected {}\n", file, line, condition);
  std::abort();
}

}  // namespace caravan
