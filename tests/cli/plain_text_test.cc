#include "cli/client/plain_text.h"

#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace cli;

TEST(PlainText, IsTheSameWhicheverEditorSavedIt) {
  for (const char* saved :
       {" é\t\n\nb ", " é\t\n\nb \n\n", "\uFEFF é\t\r\n\r\nb \r\n", " é\t\r\rb \r", " é\t\r\n\nb \r"})
    EXPECT_EQ(Must(PlainText(saved)), " é\t\n\nb ");
}

TEST(PlainText, NamesAnotherEncodingOrABlankText) {
  EXPECT_THAT(PlainText({"h\0i\0", 4}), FailsWith("UTF-16"));
  EXPECT_THAT(RequiredText("a.txt", "caf\xE9 noir"), FailsWith("a.txt: the text is not valid UTF-8: byte 3 is 0xE9"));
  EXPECT_THAT(RequiredText("a.txt", "\uFEFF \r\n"), FailsWith("a.txt is empty"));
}

}  // namespace
}  // namespace caravan::test
