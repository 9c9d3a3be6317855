// This uses gRPC's completion queue, not its callbacks: the threads that run those sleep for 100 ms after each idle
// second, and would add a hand-off to every message.
#include "proto/transport/transport.h"

#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <array>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/mutex.h"
#include "base/parse.h"
#include "proto/security/acceptor.h"
#include "proto/security/ticket.h"
#include "proto/transport/channel.h"
#include "proto/transport/pieces.h"

namespace caravan::proto {
namespace {

constexpr char kMethod[] = "/caravan.wire.Cluster/Connect";
constexpr char kTicketKey[] = "caravan-ticket";
constexpr size_t kMaxOutboxPieces = size_t{1} << 16;

Status WrongCluster() { return Error(StatusCode::kUnauthenticated, "its credentials are another cluster's"); }

enum class Operation { kAccept, kStart, kRead, kWrite, kFinish };

// One end of a connection. gRPC allows one read and one write in flight on it, and the Stream must outlive both.
struct Stream {
  struct Tag {
    Stream* stream;
    Operation operation;
  };

  explicit Stream(ConnectionId connection) : id(connection) {}
  virtual ~Stream() = default;

  virtual grpc::internal::AsyncReaderInterface<grpc::ByteBuffer>& reader() = 0;
  virtual grpc::internal::AsyncWriterInterface<grpc::ByteBuffer>& writer() = 0;
  virtual void Cancel() = 0;

  Tag* Begin(Operation operation) {
    ++pending;
    return &(tags.at(static_cast<size_t>(operation)) = {this, operation});
  }

  const ConnectionId id;
  std::array<Tag, 5> tags{};
  int pending = 0;
  bool live = false;    // the Transport's user may send on it, and receives its events
  bool writing = true;  // a write is in flight, or the peer has not authenticated yet
  std::deque<grpc::ByteBuffer> outbox;
  grpc::ByteBuffer piece;
  PacketAssembler assembler;
};

struct AcceptedStream final : Stream {
  using Stream::Stream;
  grpc::GenericServerAsyncReaderWriter& reader() override { return call; }
  grpc::GenericServerAsyncReaderWriter& writer() override { return call; }
  void Cancel() override { context.TryCancel(); }

  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter call{&context};
};

struct DialledStream final : Stream {
  using Stream::Stream;
  grpc::GenericClientAsyncReaderWriter& reader() override { return *call; }
  grpc::GenericClientAsyncReaderWriter& writer() override { return *call; }
  void Cancel() override { context.TryCancel(); }

  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call;
  grpc::Status status;
  std::string ticket;
  bool authenticated = false;  // set by the peer's first piece, which is its reply to the ticket

  // Returns why the call ended before the peer authenticated.
  Status RejectionReason() const {
    Log(LogLevel::kDebug, "gRPC: {}", status.error_message());
    // gRPC has no status code for a failed TLS handshake, and only passes on OpenSSL's message.
    const bool refused = status.error_code() == grpc::UNAUTHENTICATED ||
                         status.error_message().find("certificate verify failed") != std::string::npos;
    return refused ? WrongCluster() : Status(StatusCode::kUnavailable, "no cluster answers there");
  }
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(Credentials credentials, Address address)
      : credentials_(std::move(credentials)),
        address_(std::move(address)),
        verifier_(credentials_.secret(), std::to_string(address_.port)) {}

  ~GrpcTransport() override {
    acceptor_.reset();
    stopping_ = true;
    StartRead();
    for (const auto& [id, stream] : streams_) Drop(*stream);
    // Shutdown returns only once the server's calls have ended, and they end as this thread drains the queue.
    const std::jthread stopper([&] {
      if (server_ != nullptr) server_->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
      queue_->Shutdown();
    });
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) Complete(tag, ok);
  }

  // gRPC's own listener does not limit unauthenticated connections, and cannot serve TLS and plain text on one port. So
  // an Acceptor accepts connections for it.
  Status Serve(Descriptor listener) {
    grpc::ServerBuilder builder;
    handoff_ = std::make_unique<SocketHandoff>(builder, OwnAddress(listener), credentials_.tls());
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Error(StatusCode::kInternal, "gRPC cannot start; run with --verbose to see why");
    {
      const MutexLock lock(mutex_);
      AcceptNext();
    }

    std::vector<Descriptor> listeners;
    listeners.push_back(std::move(listener));
    ASSIGN_OR_RETURN(acceptor_, Acceptor::Open(std::move(listeners), [this](Descriptor socket, bool tls) {
                       handoff_->Pass(std::move(socket), tls);
                       return nullptr;
                     }));
    return OkStatus();
  }

  const Address& address() const override { return address_; }

  StatusOr<ConnectionId> Dial(const Address& peer) override {
    ASSIGN_OR_RETURN(std::string host, ResolveHost(peer.host));
    grpc::GenericStub stub(ChannelTo({std::move(host), peer.port}, credentials_.tls()));

    const MutexLock lock(mutex_);
    auto& stream = AddStream<DialledStream>();
    stream.live = true;
    stream.ticket = MakeTicket(credentials_.secret(), std::to_string(peer.port));
    stream.context.AddMetadata(kTicketKey, stream.ticket);
    stream.call = stub.PrepareCall(&stream.context, kMethod, queue_.get());
    stream.call->StartCall(stream.Begin(Operation::kStart));
    return stream.id;
  }

  int64_t SendToAll(std::span<const ConnectionId> connections, PeerMessage message) override {
    const std::vector<grpc::ByteBuffer> pieces = SplitIntoPieces(Encode(std::move(message)));
    const MutexLock lock(mutex_);
    for (const ConnectionId connection : connections) {
      if (Stream* stream = FindLive(connection)) Post(*stream, pieces);
    }
    return static_cast<int64_t>((pieces.size() - 1) * kPieceBytes + pieces.back().Length());
  }

  void Close(ConnectionId connection) override {
    const MutexLock lock(mutex_);
    if (Stream* stream = FindLive(connection)) Drop(*stream);
  }

  std::optional<Event> Next(std::chrono::steady_clock::time_point deadline) override {
    const std::chrono::nanoseconds left = deadline - std::chrono::steady_clock::now();
    const gpr_timespec until =
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
    void* tag = nullptr;
    bool ok = false;
    while (true) {
      StartRead();
      if (queue_->AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return std::nullopt;
      std::optional<Event> event = Complete(tag, ok);
      if (event || tag == &alarm_) return event;
    }
  }

  void Wake() override {
    const MutexLock lock(mutex_);
    if (!std::exchange(waking_, true)) alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
  }

 private:
  template <class Kind>
  Kind& AddStream() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const ConnectionId id{++last_id_};
    return static_cast<Kind&>(*(streams_[id] = std::make_unique<Kind>(id)));
  }

  Stream* FindLive(ConnectionId connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = streams_.find(connection);
    return found != streams_.end() && found->second->live ? found->second.get() : nullptr;
  }

  void AcceptNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    auto& stream = AddStream<AcceptedStream>();
    service_.RequestCall(&stream.context, &stream.call, queue_.get(), queue_.get(), stream.Begin(Operation::kAccept));
  }

  static void Drop(Stream& stream) {
    if (std::exchange(stream.live, false)) stream.Cancel();
    stream.outbox.clear();
  }

  static Event Fail(Stream& stream, Status reason) {
    Drop(stream);
    return {stream.id, Closed{std::move(reason)}};
  }

  // Copies of a piece share its bytes.
  static void Post(Stream& stream, const std::vector<grpc::ByteBuffer>& pieces) {
    if (stream.outbox.size() > kMaxOutboxPieces) return stream.Cancel();  // the pending read then reports the failure
    stream.outbox.insert(stream.outbox.end(), pieces.begin(), pieces.end());
    WriteNext(stream);
  }

  static void WriteNext(Stream& stream) {
    if (stream.writing || stream.outbox.empty()) return;
    stream.writing = true;
    stream.writer().Write(stream.outbox.front(), stream.Begin(Operation::kWrite));
    stream.outbox.pop_front();
  }

  // A read is always pending, so that two peers that both write cannot deadlock. Starting a read sends the peer a
  // window update, so it is deferred until the previous message has been handled.
  void ReadNext(Stream& stream) { deferred_read_ = stream.Begin(Operation::kRead); }

  void StartRead() {
    Stream::Tag* tag = std::exchange(deferred_read_, nullptr);
    if (tag != nullptr) tag->stream->reader().Read(&tag->stream->piece, tag);
  }

  std::optional<Event> Complete(void* tag, bool ok) {
    const MutexLock lock(mutex_);
    if (tag == &alarm_) {
      waking_ = false;
      return std::nullopt;
    }
    Stream& stream = *static_cast<Stream::Tag*>(tag)->stream;
    const Operation operation = static_cast<Stream::Tag*>(tag)->operation;
    std::optional<Event> event;
    if (operation == Operation::kAccept && ok && !stopping_) {
      OnAccepted(static_cast<AcceptedStream&>(stream));
    } else if (stream.live) {
      event = Continue(stream, operation, ok);
    }
    if (--stream.pending == 0) streams_.erase(ConnectionId{stream.id});
    return event;
  }

  // Checks the peer's certificate or ticket. Nothing that an unauthenticated peer sends is read.
  void OnAccepted(AcceptedStream& stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    AcceptNext();
    const auto& metadata = stream.context.client_metadata();
    const auto offered = metadata.find(kTicketKey);
    const std::string ticket =
        offered == metadata.end() ? "" : std::string(offered->second.begin(), offered->second.end());
    const auto tls = stream.context.auth_context();
    if (const Status status = tls && tls->IsPeerAuthenticated() ? OkStatus() : verifier_.Check(ticket); !status.ok()) {
      stream.call.Finish({static_cast<grpc::StatusCode>(status.code()), std::string(Message(status))},
                         stream.Begin(Operation::kFinish));
      return;
    }
    const std::string peer = stream.context.peer();
    acceptor_->MarkAuthenticated(ParseInteger(peer.substr(peer.rfind(':') + 1), 0, 65535).value_or(0));
    stream.live = true;
    stream.writing = false;
    const grpc::Slice reply(ReplyToTicket(credentials_.secret(), ticket).text());
    Post(stream, {grpc::ByteBuffer(&reply, 1)});
    ReadNext(stream);
  }

  std::optional<Event> Continue(Stream& stream, Operation operation, bool ok) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    auto* dialled = dynamic_cast<DialledStream*>(&stream);
    if (operation == Operation::kFinish) return Fail(stream, dialled->RejectionReason());
    if (operation == Operation::kRead) {
      if (dialled == nullptr || dialled->authenticated)
        return ok ? OnPiece(stream) : Fail(stream, {StatusCode::kUnavailable, "the connection closed"});
      if (ok) return OnTicketReply(*dialled);
      // gRPC allows Finish only while no other operation is in flight, and no write starts before authentication.
      dialled->call->Finish(&dialled->status, stream.Begin(Operation::kFinish));
      return std::nullopt;
    }
    // After a failed start or write, the read fails too and ends the stream.
    if (operation == Operation::kStart) {
      ReadNext(stream);
    } else if (ok) {
      stream.writing = false;
      WriteNext(stream);
    }
    return std::nullopt;
  }

  Event OnTicketReply(DialledStream& stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    grpc::Slice reply;
    if (!stream.piece.DumpToSingleSlice(&reply).ok() ||
        !ReplyToTicket(credentials_.secret(), stream.ticket).Matches(std::string(reply.begin(), reply.end()))) {
      return Fail(stream, WrongCluster());
    }
    stream.authenticated = true;
    stream.writing = false;
    WriteNext(stream);
    ReadNext(stream);
    return {stream.id, Opened{}};
  }

  std::optional<Event> OnPiece(Stream& stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (const Status status = AddPiece(stream.piece, stream.assembler); !status.ok()) return Fail(stream, status);
    ReadNext(stream);
    std::optional<Packet> packet = stream.assembler.Take();
    if (!packet) return std::nullopt;
    StatusOr<PeerMessage> message = Decode(*std::move(packet));
    return message.ok() ? Event{stream.id, *std::move(message)} : Fail(stream, message.status());
  }

  const Credentials credentials_;
  const Address address_;
  const TicketVerifier verifier_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<SocketHandoff> handoff_;
  std::unique_ptr<Acceptor> acceptor_;
  Stream::Tag* deferred_read_ = nullptr;  // used only by the thread that calls Next

  Mutex mutex_;  // also guards the fields of each Stream
  std::map<ConnectionId, std::unique_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  grpc::Alarm alarm_ ABSL_GUARDED_BY(mutex_);
  bool waking_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

StatusOr<std::unique_ptr<Transport>> Transport::Listen(const ListenOptions& where, const Credentials& credentials) {
  Address address;
  ASSIGN_OR_RETURN(Descriptor listener, where.Open(address));
  // gRPC's own log goes to the debug level, because every failure that matters is also returned as a clearer Status.
  gpr_set_log_function([](gpr_log_func_args* line) { Log(LogLevel::kDebug, "gRPC: {}", line->message); });
  // Distributions build Abseil with its lock-order checker on, which slows every message.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  auto transport = std::make_unique<GrpcTransport>(credentials, std::move(address));
  RETURN_IF_ERROR(transport->Serve(std::move(listener)));
  return transport;
}

}  // namespace caravan::proto
