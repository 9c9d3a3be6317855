#include "base/system/interrupt.h"

namespace caravan {
namespace {

std::atomic<Interrupt*> innermost = nullptr;

}  // namespace

Interrupt::Interrupt() : outer_(innermost.exchange(this)) {
  struct sigaction action {};
  action.sa_handler = OnSignal;
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(SIGINT, &action, &outer_interrupt_);
  sigaction(SIGTERM, &action, &outer_terminate_);
}

Interrupt::~Interrupt() {
  sigaction(SIGINT, &outer_interrupt_, nullptr);
  sigaction(SIGTERM, &outer_terminate_, nullptr);
  innermost = outer_;
}

void Interrupt::OnSignal(int signal) {
  if (Interrupt* interrupt = innermost) interrupt->signal_ = signal;
}

}  // namespace caravan
