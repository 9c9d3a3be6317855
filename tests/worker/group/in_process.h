// A group whose members are threads, linked by shared memory without any port.
#pragma once

#include <sys/socket.h>

#include <array>
#include <memory>
#include <vector>

#include "worker/group/mesh.h"

namespace caravan::test {

// Returns each member's end, by rank.
inline StatusOr<std::vector<std::unique_ptr<worker::Exchange>>> ExchangesInProcess(int size) {
  std::vector<std::vector<std::unique_ptr<worker::Pipe>>> pipes(size);
  for (auto& row : pipes) row.resize(size);
  std::vector<std::unique_ptr<worker::Exchange>> exchanges;
  for (int low = 0; low < size; ++low) {
    for (int high = low + 1; high < size; ++high) {
      ASSIGN_OR_RETURN(const Descriptor memory, worker::CreatePipeMemory());
      std::array<int, 2> pair{};
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.data()) != 0) {
        return SystemError("cannot open a pair of sockets");
      }
      std::array sockets{Descriptor(pair[0]), Descriptor(pair[1])};
      ASSIGN_OR_RETURN(pipes[low][high], worker::OpenMemoryPipe(std::move(sockets[0]), memory, true));
      ASSIGN_OR_RETURN(pipes[high][low], worker::OpenMemoryPipe(std::move(sockets[1]), memory, false));
    }
    exchanges.push_back(worker::ExchangeOver(low, std::move(pipes[low])));
  }
  return exchanges;
}

}  // namespace caravan::test
