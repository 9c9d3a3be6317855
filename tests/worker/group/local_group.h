// A group whose members are threads, linked as workers are.
#pragma once

#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/proto/raw_socket.h"
#include "worker/group/group_port.h"

namespace caravan::test {

struct LocalGroup {
  // `layout` has a letter for each member, which names its node. A node with a capital is reached under TLS.
  explicit LocalGroup(std::string_view layout) : nodes(layout), exchanges(layout.size()) {
    for (const char node : nodes) {
      proto::ListenOptions where("127.0.0.1", 0);
      if (node < 'a') where.advertised = kAsIfRemote;
      ports.push_back(worker::GroupPort::Open(where, credentials).value());
    }
  }

  int size() const { return static_cast<int>(nodes.size()); }

  proto::Rendezvous RendezvousFor(int member, uint64_t number) const {
    proto::Rendezvous rendezvous{number, member};
    for (int i = 0; i < size(); ++i) {
      rendezvous.members.push_back(nodes[i] == nodes[member] ? ports[i]->address()
                                                             : proto::GroupAddress{ports[i]->address().network});
    }
    return rendezvous;
  }

  // Runs `work` for all members at once.
  template <class Work>
  void Each(const Work& work) const {
    std::vector<std::jthread> threads;
    for (int member = 0; member < size(); ++member) threads.emplace_back(work, member);
  }

  void Connect(uint64_t number = 1) {
    Each([&](int member) { exchanges[member] = ports[member]->Connect(RendezvousFor(member, number), {}).value(); });
  }

  const std::string_view nodes;
  const proto::Credentials credentials = proto::Credentials::Generate();
  std::vector<std::unique_ptr<worker::GroupPort>> ports;
  std::vector<std::unique_ptr<worker::Exchange>> exchanges;
};

}  // namespace caravan::test
