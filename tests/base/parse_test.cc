#include "base/parse.h"

#include "base/net/address.h"
#include "base/size.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using ::testing::ElementsAre;

TEST(ParseBytes, TakesSizesAsPeopleTypeThem) {
  for (const char* text : {"192GB", "192 GB", "192 gb", "192G", "192g", "0.192TB", "192000MB", "192000000000"}) {
    EXPECT_EQ(Must(ParseBytes(text)), 192'000'000'000) << text;
  }
  for (const char* text : {"192GiB", "192 gib", "192Gi"}) EXPECT_EQ(Must(ParseBytes(text)), 192LL << 30) << text;
}

TEST(ParseBytes, RefusesWhatItWouldHaveToGuess) {
  EXPECT_THAT(ParseBytes("192"), FailsWith("has no unit; write 192GB"));
  for (const char* text : {"", "GB", "1,5TB", "-1GB", "1.2.3GB", "192 gigs", "0GB", "99999999999999999999TB"}) {
    EXPECT_THAT(ParseBytes(text), FailsWith("is not a size")) << text;
  }
}

TEST(ParseInteger, IsDecimalAndBounded) {
  EXPECT_EQ(Must(ParseInteger("010", 0, 100)), 10);
  EXPECT_THAT(ParseInteger("101", 0, 100), FailsWith("from 0 to 100"));
  EXPECT_THAT(ParseInteger("99999999999999999999", 0, 100), FailsWith("from 0 to 100"));
  for (const char* text : {"8k", "1,024", "1.5", "0x10"})
    EXPECT_THAT(ParseInteger<int>(text), FailsWith("digits alone"));
}

TEST(ParseReal, IsFinite) {
  EXPECT_EQ(Must(ParseReal(".5")), 0.5);
  for (const char* text : {"nan", "inf", "1e999", "0,7"}) EXPECT_THAT(ParseReal(text), FailsWith("is not a number"));
}

TEST(ParseCpuList, JoinsRangesInOrder) {
  EXPECT_THAT(Must(ParseCpuList("8, 0-2,1")), ElementsAre(0, 1, 2, 8));
  for (const char* text : {"", "3-1", "1-", "-1", "1,,2", "0-999999999"}) {
    EXPECT_THAT(ParseCpuList(text), FailsWith("is not a range")) << text;
  }
}

TEST(Duration, NeedsItsUnit) {
  for (const char* text : {"1500ms", "1.5s", "1.5 S"}) EXPECT_EQ(Must(ParseDuration(text)).count(), 1500) << text;
  for (const char* text : {"500", "0", "0s", "-1s", "inf", "2h", "1,5s", ""}) {
    EXPECT_THAT(ParseDuration(text), FailsWith("such as 500ms")) << text;
  }
}

TEST(Address, ReadsWhatItWrites) {
  for (const char* text : {"127.0.0.1:8080", "[::1]:0", "left.example:7400"}) {
    EXPECT_EQ(Must(ParseAddress(text)).ToString(), text);
  }
  for (const char* text : {"8080", ":8080", "::1:80", "http://127.0.0.1:80"}) {
    EXPECT_THAT(ParseAddress(text), FailsWith("HOST:PORT")) << text;
  }
  EXPECT_THAT(ParseAddress("127.0.0.1:65536"), FailsWith("from 0 to 65535"));
}

TEST(Address, IsLoopbackOnlyWhenThatIsCertain) {
  for (const char* text : {"127.0.0.1:1", "127.8.9.10:1", "[::1]:1", "localhost:1"}) {
    EXPECT_TRUE(Must(ParseAddress(text)).IsLoopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "127.0.0.1.example:1"}) {
    EXPECT_FALSE(Must(ParseAddress(text)).IsLoopback()) << text;
  }
}

}  // namespace
}  // namespace caravan::test
