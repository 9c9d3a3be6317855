#include "base/interrupt.h"

#include <atomic>

namespace caravan {
namespace {

std::atomic<int> noted_signal = 0;

void Note(int signal) { noted_signal = signal; }

}  // namespace

Interrupt::Interrupt() : outer_signal_(noted_signal.exchange(0)) {
  struct sigaction action {};
  action.sa_handler = Note;
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(SIGINT, &action, &outer_interrupt_);
  sigaction(SIGTERM, &action, &outer_terminate_);
}

Interrupt::~Interrupt() {
  sigaction(SIGINT, &outer_interrupt_, nullptr);
  sigaction(SIGTERM, &outer_terminate_, nullptr);
  noted_signal = outer_signal_;
}

int Interrupt::signal() const { return noted_signal; }

}  // namespace caravan
