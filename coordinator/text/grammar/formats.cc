#include "coordinator/text/grammar/formats.h"

#include <map>

#include "base/mutex.h"
#include "coordinator/text/grammar/regex.h"

namespace caravan::text::grammar {
namespace {

struct Format {
  std::string pattern;  // empty for a format that only says what a string is for
  int max_length = kUnbounded;
  std::optional<Language> compiled;
};

std::string Ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  std::string pattern = fmt::format("({0}:){{7}}{0}", group);
  for (int before = 0; before <= 7; ++before) {
    pattern += before == 0 ? "|::" : fmt::format("|({}:){{{}}}:", group, before);
    if (before < 7) pattern += fmt::format("({0}(:{0}){{0,{1}}})?", group, 6 - before);
  }
  return pattern;
}

std::string Uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

std::map<std::string_view, Format> Formats() {
  const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00))";
  const std::string date =
      R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)" +
      leap_year + "-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string hours = fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", R"(\d{1,6})");
  const std::string duration =
      fmt::format("P(({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)({1})?|{1}|{0}W)", R"(\d{1,6})", hours);
  const std::string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  const std::string host = fmt::format(R"({0}(\.{0})*)", label);
  const std::string email = fmt::format(R"([\w+'-]+(\.[\w+'-]+)*@({}\.)+[a-zA-Z]{{2,}})", label);
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))");
  const std::string part = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string tail = fmt::format(R"((\?({0}|[/?])*)?(#({0}|[/?])*)?)", part);
  const std::string authority = R"(([\w.~:-]+@)?[\w.~-]*(:\d{1,5})?)";
  const std::string uri =
      fmt::format("[a-zA-Z][a-zA-Z0-9+.-]*:(//{0}(/{1}*)*|/?{1}+(/{1}*)*){2}", authority, part, tail);
  const std::string base64 = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?";
  return {
      {"date", {date}},
      {"time", {time}},
      {"date-time", {date + "T" + time}},
      {"duration", {duration}},
      {"email", {email, 254}},
      {"hostname", {host, 63}},  // so that no label is too long
      {"ipv4", {ipv4}},
      {"ipv6", {Ipv6()}},
      {"uri", {uri}},
      {"url", {uri}},
      {"uri-reference", {fmt::format(R"({}|(?!//)[\w.~-]*(/{}*)*{})", uri, part, tail)}},
      {"uuid", {Uuid("[0-9a-fA-F]", "[0-9a-fA-F]")}},
      {"uuid4", {Uuid("4", "[89abAB]")}},
      {"byte", {base64}},
      {"base64", {base64}},
      {"binary", {}},
      {"password", {}},
      {"path", {}},
      {"file-path", {}},
      {"directory-path", {}},
  };
}

}  // namespace

std::optional<Language> StringsOfFormat(std::string_view name) {
  static Mutex mutex;
  static std::map<std::string_view, Format> formats ABSL_GUARDED_BY(mutex) = Formats();
  const MutexLock lock(mutex);
  const auto found = formats.find(name);
  if (found == formats.end()) return std::nullopt;
  Format& format = found->second;
  if (!format.compiled) {
    format.compiled = format.pattern.empty() ? Language() : Matching(format.pattern);
    format.compiled->max = format.max_length;
  }
  return format.compiled;
}

}  // namespace caravan::text::grammar
