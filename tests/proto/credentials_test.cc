#include "proto/credentials.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;
using test::Must;

TEST(Credentials, EachPortHasItsOwnSecretWhileItsFileLives) {
  const test::TempDir folder;
  const Secret first = Secret::Generate();
  const Secret second = Secret::Generate();
  const SecretFile kept = Must(SecretFile::Publish(first, folder.path(), 7400));
  {
    const SecretFile file = Must(SecretFile::Publish(second, folder.path(), 7401));
    EXPECT_TRUE(second.Matches(Must(Secret::Find(folder.path(), 7401)).text()));
  }
  EXPECT_TRUE(first.Matches(Must(Secret::Find(folder.path(), 7400)).text()));
  EXPECT_THAT(Secret::Find(folder.path(), 7401), FailsWith("no credentials for port 7401"));
  EXPECT_FALSE(first.Matches(second.text()));
  EXPECT_FALSE(first.Matches(""));
}

TEST(Credentials, OnlyTheOwnerCanReadThem) {
  const test::TempDir home;
  const SecretFile file = Must(SecretFile::Publish(Secret::Generate(), home / "a/b", 7400));
  EXPECT_EQ(fs::status(home / "a/b").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::directory_iterator(home / "a/b")->status().permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST(Credentials, ADamagedFileOrAnUnwritableFolderIsNamed) {
  const test::TempDir folder;
  const SecretFile file = Must(SecretFile::Publish(Secret::Generate(), folder.path(), 7400));
  const fs::path path = fs::directory_iterator(folder.path())->path();
  test::WriteFile(path, "");
  EXPECT_THAT(Secret::Find(folder.path(), 7400), FailsWith(path.string()));
  EXPECT_THAT(SecretFile::Publish(Secret::Generate(), path, 7400), FailsWith("cannot write"));
}

}  // namespace
}  // namespace caravan
