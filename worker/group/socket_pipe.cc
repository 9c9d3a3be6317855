#include <sys/socket.h>

#include "worker/group/pipe.h"

namespace caravan::worker {
namespace {

class SocketPipe final : public Pipe {
 public:
  using Pipe::Pipe;

  std::optional<size_t> Send(std::span<iovec> parts) override {
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    return BytesMoved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
  }

  std::optional<size_t> Receive(std::span<iovec> parts) override {
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    return BytesMoved(recvmsg(socket_.get(), &message, 0));
  }

  pollfd PrepareWait(bool sending, bool receiving) override {
    return {socket_.get(), static_cast<short>((sending ? POLLOUT : 0) | (receiving ? POLLIN : 0))};
  }

  bool shares_memory() const override { return false; }
};

}  // namespace

void Pipe::Abort() const { shutdown(socket_.get(), SHUT_RDWR); }

std::unique_ptr<Pipe> OpenSocketPipe(Descriptor socket) { return std::make_unique<SocketPipe>(std::move(socket)); }

}  // namespace caravan::worker
