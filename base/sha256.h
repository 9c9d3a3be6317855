// SHA-256, of one buffer or of a stream.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct evp_md_ctx_st;

namespace caravan {

using Sha256Digest = std::array<uint8_t, 32>;

Sha256Digest Sha256(std::span<const std::byte> bytes);

// Hashes data that arrives in parts.
class Sha256Hasher {
 public:
  Sha256Hasher();

  void Update(std::span<const std::byte> bytes);

  // Returns the digest of all the parts. The hasher must not be used afterwards.
  Sha256Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace caravan
