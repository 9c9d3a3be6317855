#include "cli/line_reader.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <iostream>

#include "base/interrupt.h"

namespace caravan {
namespace {

constexpr int kHistoryLines = 1000;

Status EndOfInput() { return Error(StatusCode::kOutOfRange, "the end of the input"); }

class PipeReader final : public LineReader {
 public:
  bool interactive() const override { return false; }

  StatusOr<std::string> Read(const std::string& /*prompt*/) override {
    std::string line;
    if (!std::getline(std::cin, line)) return EndOfInput();
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
};

class TerminalReader final : public LineReader {
 public:
  TerminalReader() {
    std::setlocale(LC_CTYPE, "C.UTF-8");  // in the C locale, libedit drops all but ASCII
    editor_.reset(el_init("caravan", stdin, stderr, stderr));
    CARAVAN_CHECK(editor_ && history_);
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kHistoryLines);
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, &Prompt);
    el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);  // pasted code keeps its tabs
    el_source(editor_.get(), nullptr);
  }

  bool interactive() const override { return true; }

  StatusOr<std::string> Read(const std::string& prompt) override {
    prompt_ = prompt;
    const Interrupt interrupt;  // libedit restores the terminal, and then passes the signal on to this
    int count = 0;
    const char* text = el_gets(editor_.get(), &count);
    if (!text) {
      std::fputc('\n', stderr);
      if (!interrupt.raised()) return EndOfInput();
      return Error(interrupt.signal() == SIGINT ? StatusCode::kAborted : StatusCode::kCancelled, "interrupted");
    }
    std::string line = text;
    if (line.ends_with('\n')) line.pop_back();
    HistEvent event;
    if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

 private:
  static char* Prompt(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return static_cast<TerminalReader*>(self)->prompt_.data();
  }

  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  std::string prompt_;
};

}  // namespace

std::unique_ptr<LineReader> LineReader::Open() {
  if (isatty(STDIN_FILENO) && isatty(STDERR_FILENO)) return std::make_unique<TerminalReader>();
  return std::make_unique<PipeReader>();
}

}  // namespace caravan
