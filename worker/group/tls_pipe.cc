// OpenSSL reads and writes a pair of memory buffers here instead of the socket. That lets one system call carry many
// TLS records, and avoids SIGPIPE.
#include "worker/group/tls_pipe.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

namespace caravan::worker {
namespace {

// Data is encrypted in batches, so that the peer can decrypt one while the next is being encrypted.
constexpr size_t kBatchBytes = size_t{64} << 10;
constexpr size_t kBufferBytes = kBatchBytes + (size_t{8} << 10);

// RFC 8446 allows an AES-GCM key 2^24.5 records, and OpenSSL leaves the counting to its caller.
constexpr uint64_t kBatchesPerKey = uint64_t{1} << 20;

class TlsPipe final : public Pipe {
 public:
  TlsPipe(Descriptor socket, SSL_CTX* context, bool dialled) : Pipe(std::move(socket)), tls_(SSL_new(context)) {
    BIO* inner = nullptr;
    CARAVAN_CHECK(tls_ != nullptr && BIO_new_bio_pair(&inner, kBufferBytes, &wire_, kBufferBytes) == 1);
    SSL_set_bio(tls_, inner, inner);
    dialled ? SSL_set_connect_state(tls_) : SSL_set_accept_state(tls_);
  }

  ~TlsPipe() override {
    SSL_free(tls_);
    BIO_free(wire_);
  }

  // Bytes count as moved only once the socket has accepted all their ciphertext, because nothing would flush the rest
  // after the round has ended.
  std::optional<size_t> Send(std::span<iovec> parts) override {
    if (!Handshake()) return Result(0);
    if (batch_ == 0) Encrypt(parts);
    return Result(Flush() ? std::exchange(batch_, 0) : 0);
  }

  std::optional<size_t> Receive(std::span<iovec> parts) override {
    if (!Handshake()) return Result(0);
    size_t moved = 0;
    for (const iovec& part : parts) {
      for (size_t done = 0, count = 0; done < part.iov_len; done += count, moved += count) {
        char* rest = static_cast<char*>(part.iov_base) + done;
        if (moved >= kBatchBytes || !Complete([&] { return SSL_read_ex(tls_, rest, part.iov_len - done, &count); })) {
          return Result(moved);
        }
      }
    }
    return moved;
  }

  pollfd PrepareWait(bool sending, bool receiving) override {
    if (!handshake_done_) {
      sending = BIO_ctrl_pending(wire_) > 0;
      receiving = true;
    }
    return {socket_.get(), static_cast<short>((sending ? POLLOUT : 0) | (receiving ? POLLIN : 0))};
  }

  bool shares_memory() const override { return false; }

 private:
  std::optional<size_t> Result(size_t moved) const {
    return closed_ && moved == 0 ? std::nullopt : std::optional(moved);
  }

  bool Handshake() {
    if (!handshake_done_ && !closed_) {
      const bool done = Complete([this] { return SSL_do_handshake(tls_); });
      handshake_done_ = Flush() && done;
    }
    return handshake_done_ && !closed_;
  }

  // Repeats `operation` for as long as it needs more of the peer's bytes and the socket has some.
  template <class Operation>
  bool Complete(const Operation& operation) {
    do {
      ERR_clear_error();
      const int result = operation();
      if (result == 1) return true;
      closed_ |= SSL_get_error(tls_, result) != SSL_ERROR_WANT_READ;
    } while (!closed_ && Fill());
    return false;
  }

  void Encrypt(std::span<iovec> parts) {
    if (++batches_ % kBatchesPerKey == 0) SSL_key_update(tls_, SSL_KEY_UPDATE_NOT_REQUESTED);
    for (const iovec& part : parts) {
      size_t count = std::min(part.iov_len, kBatchBytes - batch_);
      closed_ |= count > 0 && SSL_write_ex(tls_, part.iov_base, count, &count) != 1;
      batch_ += count;
    }
  }

  // Reads ciphertext from the socket, and returns whether any arrived.
  bool Fill() {
    char* room = nullptr;
    const int size = BIO_nwrite0(wire_, &room);
    const int count = Count(recv(socket_.get(), room, std::max(size, 0), 0));
    return count > 0 && BIO_nwrite(wire_, &room, count) == count;
  }

  // Writes ciphertext to the socket, and returns whether all of it was accepted.
  bool Flush() {
    while (BIO_ctrl_pending(wire_) > 0) {
      char* bytes = nullptr;
      const int size = BIO_nread0(wire_, &bytes);
      const int count = Count(send(socket_.get(), bytes, size, MSG_NOSIGNAL));
      if (count == 0) return false;
      BIO_nread(wire_, &bytes, count);
    }
    return !closed_;
  }

  int Count(ssize_t result) {
    const std::optional<size_t> count = BytesMoved(result);
    closed_ |= !count;
    return static_cast<int>(count.value_or(0));
  }

  SSL* const tls_;
  BIO* wire_ = nullptr;  // the socket's side of the buffers
  bool handshake_done_ = false;
  bool closed_ = false;
  size_t batch_ = 0;  // plaintext bytes that are encrypted but not fully sent
  uint64_t batches_ = 0;
};

}  // namespace

StatusOr<TlsPipes> TlsPipes::For(const proto::TlsIdentity& identity) {
  TlsPipes pipes;
  pipes.context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = pipes.context_.get();
  const std::string pem = identity.authority + identity.certificate + identity.key;
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(BIO_new_mem_buf(pem.c_str(), -1), BIO_free);
  using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
  const Certificate authority(PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr), X509_free);
  const Certificate own(PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr), X509_free);
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(text.get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  const bool ready = context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                     SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
                     SSL_CTX_set_num_tickets(context, 0) && SSL_CTX_use_certificate(context, own.get()) &&
                     SSL_CTX_use_PrivateKey(context, key.get()) &&
                     X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  if (!ready) return Error(StatusCode::kInternal, "cannot set up TLS: {}", ERR_error_string(ERR_get_error(), nullptr));
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return pipes;
}

std::unique_ptr<Pipe> TlsPipes::Open(Descriptor socket, bool dialled) const {
  return std::make_unique<TlsPipe>(std::move(socket), context_.get(), dialled);
}

}  // namespace caravan::worker
