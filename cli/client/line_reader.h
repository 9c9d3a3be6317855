// Reads what the user types.
#pragma once

#include <memory>
#include <string>

#include "base/status.h"

namespace caravan::cli {

// Lines of standard input. On a terminal they can be edited and recalled, and prompts go to standard error.
class LineReader {
 public:
  static std::unique_ptr<LineReader> Open();

  virtual ~LineReader() = default;

  virtual bool interactive() const = 0;

  // Returns the next line without its newline; pasted text may contain several lines. Fails with kOutOfRange at the end
  // of the input, with kAborted if Ctrl-C discarded the line, and with kCancelled on SIGTERM.
  virtual StatusOr<std::string> Read(const std::string& prompt) = 0;
};

}  // namespace caravan::cli
