// Ctrl-C and SIGTERM as a request to stop.
#pragma once

#include <atomic>
#include <csignal>

namespace caravan {

// While an Interrupt exists, the first SIGINT or SIGTERM is only recorded, and a second one ends the process as usual.
// Interrupts nest, and the innermost receives the signal. Create and destroy them on one thread; any thread may call
// signal() and raised().
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  // Returns SIGINT or SIGTERM once one has arrived, and 0 before.
  int signal() const { return signal_; }
  bool raised() const { return signal() != 0; }

 private:
  static void OnSignal(int signal);

  std::atomic<int> signal_ = 0;
  Interrupt* outer_;
  struct sigaction outer_interrupt_ {};
  struct sigaction outer_terminate_ {};
};

}  // namespace caravan
