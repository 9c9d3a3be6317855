// Reading what the user types.
#pragma once

#include <memory>
#include <string>

#include "base/status.h"

namespace caravan {

// Lines of standard input. On a terminal they can be edited and recalled, and prompts go to standard error.
class LineReader {
 public:
  static std::unique_ptr<LineReader> Open();

  virtual ~LineReader() = default;

  virtual bool interactive() const = 0;

  // The next line, without its end; what is pasted may hold more. Fails with kOutOfRange at the end of the input, with
  // kAborted for a line that Ctrl-C dropped, and with kCancelled on SIGTERM.
  virtual StatusOr<std::string> Read(const std::string& prompt) = 0;
};

}  // namespace caravan
