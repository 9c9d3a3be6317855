#include "base/sha256.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

namespace caravan::test {
namespace {

std::span<const std::byte> Bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string Hex(const Sha256Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

TEST(Sha256, MatchesTheStandardsTestVectors) {
  EXPECT_EQ(Hex(Sha256({})), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(Hex(Sha256(Bytes("abc"))), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Sha256, HashesAStreamAsOneBuffer) {
  Sha256Hasher hasher;
  for (const std::string_view part : {"a", "", "bc"}) hasher.Update(Bytes(part));
  EXPECT_EQ(hasher.Finish(), Sha256(Bytes("abc")));
}

}  // namespace
}  // namespace caravan::test
