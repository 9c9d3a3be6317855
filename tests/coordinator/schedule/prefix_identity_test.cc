#include "coordinator/schedule/cache/prefix_identity.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "coordinator/schedule/cache/disk_cache_client.h"

namespace caravan {
namespace {

using namespace proto;
using namespace schedule;

using enum TokenOrigin;

std::string EntryName(const CacheOrder& order) {
  return fmt::format("{:02x}-{:016x}", fmt::join(order.key, ""), order.stamp);
}

TEST(PrefixIdentity, AMatchNeedsTheSameScopeAndTokensAndAnyOriginsThatAreGiven) {
  const std::vector<TokenId> tokens{1, 2, 3, 4};
  const std::vector<TokenId> other_tokens{1, 2, 3, 5, 6};
  const std::vector origins{kPrefill, kPrefill, kDecode, kDecode};
  const std::vector other_origins(5, kPrefill);
  const TokenSpan a{CacheScope::Shared(), tokens, origins};
  const TokenSpan b{CacheScope::Shared(), other_tokens, other_origins};
  EXPECT_EQ(CommonPrefixLength(a, a), 4);
  EXPECT_EQ(CommonPrefixLength(a, a.First(1)), 1);
  EXPECT_EQ(CommonPrefixLength(a, b), 2);
  EXPECT_EQ(CommonPrefixLength(a.WithAnyOrigin(), b), 3);
  EXPECT_EQ(CommonPrefixLength(a.From(1), b.WithAnyOrigin().From(1)), 2);

  const TokenSpan private_to_1{CacheScope::PrivateTo(1), tokens, origins};
  EXPECT_EQ(CommonPrefixLength(private_to_1, private_to_1), 4);
  EXPECT_EQ(CommonPrefixLength(private_to_1, a), 0);
  EXPECT_EQ(CommonPrefixLength(private_to_1, {CacheScope::PrivateTo(2), tokens, origins}), 0);
}

// Existing disk caches have entries under these names. The keys follow the format in docs/architecture.md.
TEST(PrefixIdentity, KeysAndStampsOnDiskNeverChange) {
  std::vector<TokenId> tokens(130);
  for (int i = 0; i < std::ssize(tokens); ++i) tokens[i] = i % 97;
  std::vector origins(100, kPrefill);
  origins.resize(tokens.size(), kDecode);
  const TokenSpan prefix{CacheScope::Shared(), tokens, origins};
  const CacheAllocation allocation{.pages = {0, 1, 2}, .slot = 0};

  DiskCacheClient disk({.rounding = 7}, {});
  std::vector<std::string> pages;
  for (const CacheOrder& order : disk.SavePages(CacheOrder::Action::kSave, prefix, 0, allocation)) {
    pages.push_back(EntryName(order));
  }
  EXPECT_THAT(
      pages, testing::ElementsAre("9f8658a9b607526858ae9067d596800d27726fa7ddecbe3ece7d9e017c96aa54-ba9f943fd3b8585d",
                                  "f4402fae8592efc54de93d537c5def6ebcfa1bf23421dbce19c6618ea959c198-ad4851b17c908dcb"));
  EXPECT_EQ(EntryName(disk.SaveState(CacheOrder::Action::kSave, prefix.First(128), allocation)),
            "7757a1ba76ee46d1c7e1aa5b1451cc0a16730ed5789b4dcaa29781bbb648566a-ad4851b17c908dcb");
}

}  // namespace
}  // namespace caravan
