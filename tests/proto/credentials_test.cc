#include "proto/security/credentials.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "proto/security/ticket.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using namespace proto;

namespace fs = std::filesystem;
using test::FailsWith;
using test::Must;
using enum SecretFile::Lifetime;

const Address kHere{"127.0.0.1", 7400};

class CredentialsTest : public testing::Test {
 protected:
  CredentialsTest() { setenv("XDG_STATE_HOME", (home_ / "state").c_str(), 1); }
  ~CredentialsTest() override { unsetenv("XDG_STATE_HOME"); }

  std::string Found(const Address& coordinator) { return Must(Credentials::Find(folder_, coordinator)).ToBytes(); }
  auto CountFiles() { return std::distance(fs::directory_iterator(folder_), {}); }

  const test::TempDir home_;
  const fs::path folder_ = home_ / "a/b";
  const Credentials first_ = Credentials::Generate();
};

TEST_F(CredentialsTest, EachPortHasItsOwnAndOnlyLastingOnesOutliveTheirCoordinator) {
  {
    const Credentials second = Must(Credentials::FindOrGenerate(folder_, 7401));
    const SecretFile lasting = Must(SecretFile::Publish(first_, folder_, 7400, kLasting));
    const SecretFile passing = Must(SecretFile::Publish(second, folder_, 7401, kThisRun));
    EXPECT_EQ(Found({"::1", 7401}), second.ToBytes());
  }
  EXPECT_EQ(Found(kHere), first_.ToBytes());
  EXPECT_EQ(Must(Credentials::FindOrGenerate(folder_, 7400)).ToBytes(), first_.ToBytes());
  EXPECT_NE(Must(Credentials::FindOrGenerate(folder_, 7401)).ToBytes(), first_.ToBytes());
  EXPECT_THAT(Credentials::Find(folder_, {"127.0.0.1", 7401}), FailsWith("no credentials for port 7401"));
}

TEST_F(CredentialsTest, InASharedFolderAWorkerTakesThoseOfTheMachineThatItJoinsOrElseTheNewest) {
  const std::string newer = Credentials::Generate().ToBytes();
  fs::create_directories(folder_);
  test::WriteFile(folder_ / "left-7400.cluster", first_.ToBytes());
  test::WriteFile(folder_ / "right-7400.cluster", newer);
  fs::last_write_time(folder_ / "left-7400.cluster", fs::file_time_type::clock::now() - std::chrono::hours(1));
  EXPECT_EQ(Found({"left.example", 7400}), first_.ToBytes());
  EXPECT_EQ(Found({"192.0.2.1", 7400}), newer);
  EXPECT_TRUE(absl::IsNotFound(Credentials::Find(folder_, kHere).status()));
}

TEST_F(CredentialsTest, OnlyTheOwnerCanReadThem) {
  const SecretFile file = Must(SecretFile::Publish(first_, folder_, 7400, kThisRun));
  const AdminSecret admin = Must(AdminSecret::Issue(folder_, 8080));
  ASSERT_OK(CreateCredentials(folder_));
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(CountFiles(), 4);
  for (const auto& entry : fs::directory_iterator(folder_)) {
    EXPECT_EQ(entry.status().permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

// As Kubernetes mounts a Secret.
TEST_F(CredentialsTest, StaticOnesAreReadThroughSymlinksServeEveryPortAndAreNeverChanged) {
  const std::vector<fs::path> made = Must(CreateCredentials(folder_ / "..data"));
  for (const fs::path& path : made) {
    fs::permissions(path, fs::perms::owner_read | fs::perms::group_read | fs::perms::others_read);
    fs::create_symlink("..data" / path.filename(), folder_ / path.filename());
  }
  const Credentials given = Must(Credentials::FindOrGenerate(folder_, 0));
  const SecretFile file = Must(SecretFile::Publish(given, folder_, 7400, kLasting));
  const AdminSecret admin = Must(AdminSecret::Issue(folder_, 8080));
  EXPECT_EQ(CountFiles(), 3);
  EXPECT_EQ(Found({"left.example", 1}), test::ReadFile(made[0]));
  EXPECT_EQ(Must(AdminSecret::Find(folder_, 1)).text(), admin.secret.text());
  EXPECT_EQ(Must(AdminSecret::Find(DefaultCredentialsFolder(), 8080)).text(), admin.secret.text());
  EXPECT_THAT(given.ToBytes(), testing::Not(testing::HasSubstr(admin.secret.text())));
  EXPECT_THAT(CreateCredentials(folder_), FailsWith("cluster.secret exists"));
}

TEST_F(CredentialsTest, AGeneratedAdminSecretLastsOneRun) {
  {
    const AdminSecret admin = Must(AdminSecret::Issue(folder_, 8080));
    EXPECT_TRUE(admin.secret.Matches(Must(AdminSecret::Find(folder_, 8080)).text()));
    EXPECT_FALSE(admin.secret.Matches(""));
  }
  for (const fs::path& folder : {folder_, DefaultCredentialsFolder()}) {
    EXPECT_THAT(AdminSecret::Find(folder, 8080), FailsWith("no credentials for port 8080"));
  }
}

TEST_F(CredentialsTest, TheyParseWithCrlfAndWithoutAFinalNewline) {
  std::string pasted;
  for (const char c : first_.ToBytes()) pasted += c == '\n' ? std::string("\r\n") : std::string(1, c);
  pasted.resize(pasted.size() - 2);
  EXPECT_EQ(Must(Credentials::FromBytes(pasted)).ToBytes(), first_.ToBytes());
  EXPECT_LT(first_.ToBytes().size(), 2000U);
}

TEST_F(CredentialsTest, ADamagedFileOrAnUnwritableFolderIsNamedAndNoSecretIsQuoted) {
  const std::vector<fs::path> made = Must(CreateCredentials(folder_));
  const std::string whole = first_.ToBytes();
  const std::string mixed = whole.substr(0, whole.size() - first_.tls().key.size()) + TlsIdentity::Generate().key;
  for (const std::string& bytes : {std::string(), whole.substr(0, 40), whole.substr(0, whole.size() - 60), mixed,
                                   first_.secret().text(), test::ReadFile(made[1])}) {
    test::WriteFile(made[0], bytes);
    const StatusOr<Credentials> found = Credentials::FindOrGenerate(folder_, 7400);
    EXPECT_THAT(found, FailsWith(made[0].string()));
    EXPECT_THAT(found.status().ToString(), testing::Not(testing::ContainsRegex("[0-9a-f]{16}")));
  }
  EXPECT_THAT(SecretFile::Publish(first_, made[0], 7400, kThisRun), FailsWith("cannot write"));
}

TEST(Ticket, IsValidOnlyForItsEndpointAndSecretAndIfNewerThanTheVerifier) {
  const Secret secret = Secret::Generate();
  const std::string captured = MakeTicket(secret, "7400");
  for (const auto made = std::chrono::steady_clock::now(); std::chrono::steady_clock::now() == made;) {
  }
  const TicketVerifier verifier(secret, "7400");
  const std::string ticket = MakeTicket(secret, "7400");
  EXPECT_OK(verifier.Check(ticket));
  EXPECT_EQ(ticket.size(), kTicketBytes);
  EXPECT_TRUE(absl::IsUnavailable(verifier.Check(captured)));
  for (const std::string& wrong : {std::string(), MakeTicket(secret, "7401"), MakeTicket(Secret::Generate(), "7400"),
                                   "9" + captured.substr(1), secret.text()}) {
    EXPECT_TRUE(absl::IsUnauthenticated(verifier.Check(wrong)));
  }
  EXPECT_THAT(ticket, testing::Not(testing::HasSubstr(ReplyToTicket(secret, ticket).text())));
}

TEST(Ticket, FromBeforeARebootIsRefusedThoughItsTimeIsLater) {
  const Secret secret = Secret::Generate();
  const TicketVerifier verifier(secret, "7400");
  const std::string time = MakeTicket(secret, "7400").substr(0, kTicketBytes - Secret::kDigits);
  const auto made_in = [&](std::string_view boot) {
    return time + secret.Sign(fmt::format("ticket {} {} 7400", boot, time)).text();
  };
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  EXPECT_OK(verifier.Check(made_in(boot)));
  EXPECT_TRUE(absl::IsUnauthenticated(verifier.Check(made_in("00000000-0000-4000-8000-000000000000"))));
}

}  // namespace
}  // namespace caravan
