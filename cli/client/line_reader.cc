#include "cli/client/line_reader.h"

#include <histedit.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <cwchar>
#include <iostream>

#include "base/system/environment.h"
#include "base/system/interrupt.h"

namespace caravan::cli {
namespace {

constexpr int kHistoryLines = 1000;

// In bracketed paste mode, the terminal puts escape sequences around pasted text.
constexpr const char* kBracketedPasteOn = "\x1b[?2004h";
constexpr const char* kBracketedPasteOff = "\x1b[?2004l";
constexpr const char* kPasteStart = "\x1b[200~";
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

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
    el_wset(editor_.get(), EL_GETCFN, &ReadCharacter);
    el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);  // pasted code keeps its tabs
    el_wset(editor_.get(), EL_ADDFN, L"paste", L"Insert what is pasted", &Paste);
    el_set(editor_.get(), EL_BIND, kPasteStart, "paste", nullptr);
    el_source(editor_.get(), nullptr);
  }

  bool interactive() const override { return true; }

  StatusOr<std::string> Read(const std::string& prompt) override {
    prompt_ = prompt;
    const Interrupt interrupt;  // libedit restores the terminal, and then re-raises the signal
    interrupt_ = &interrupt;
    int count = 0;
    if (bracketed_paste_) std::fputs(kBracketedPasteOn, stderr);
    const char* text = el_gets(editor_.get(), &count);
    if (bracketed_paste_) std::fputs(kBracketedPasteOff, stderr);
    interrupt_ = nullptr;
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
  static TerminalReader& Of(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return *static_cast<TerminalReader*>(self);
  }

  static char* Prompt(EditLine* editor) { return Of(editor).prompt_.data(); }

  // Inserts pasted text. A terminal sends its newlines as the Enter key, but they must not submit the message.
  static unsigned char Paste(EditLine* editor, wint_t /*key*/) {
    std::wstring text;
    while (!text.ends_with(kPasteEnd)) {
      wchar_t character = 0;
      if (el_wgetc(editor, &character) != 1) return CC_EOF;
      if (character != L'\0') text += character;
    }
    text.resize(text.size() - kPasteEnd.size());
    el_winsertstr(editor, text.c_str());
    return CC_REFRESH;
  }

  // libedit's own reader misses a signal that comes between two reads.
  static int ReadCharacter(EditLine* editor, wchar_t* character) {
    constexpr int kPollMilliseconds = 100;
    for (std::mbstate_t state{}; !Of(editor).interrupt_->raised();) {
      pollfd input{STDIN_FILENO, POLLIN};
      if (poll(&input, 1, kPollMilliseconds) <= 0) continue;
      char byte = 0;
      if (const ssize_t count = read(STDIN_FILENO, &byte, 1); count <= 0) return static_cast<int>(count);
      const size_t length = std::mbrtowc(character, &byte, 1, &state);
      if (length <= 1) return 1;
      if (length == static_cast<size_t>(-1)) state = {};  // not UTF-8
    }
    return -1;
  }

  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  const bool bracketed_paste_ = Variable("TERM", "dumb") != "dumb";
  std::string prompt_;
  const Interrupt* interrupt_ = nullptr;  // while a line is read
};

}  // namespace

std::unique_ptr<LineReader> LineReader::Open() {
  if (isatty(STDIN_FILENO) && isatty(STDERR_FILENO)) return std::make_unique<TerminalReader>();
  return std::make_unique<PipeReader>();
}

}  // namespace caravan::cli
