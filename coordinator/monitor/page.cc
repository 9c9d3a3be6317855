#include "coordinator/monitor/page.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include <string_view>

#include "base/sha256.h"

namespace caravan::monitor {
namespace {

constexpr std::string_view kMarkup =
#include "markup.inc"
    ;
constexpr std::string_view kStyle =
#include "style.inc"
    ;
constexpr std::string_view kScript =
#include "script.inc"
    ;

// The hash by which a Content-Security-Policy allows one inline script or style.
std::string HashSource(std::string_view text) {
  const Sha256Digest digest = Sha256(std::as_bytes(std::span(text)));
  return fmt::format("'sha256-{}'", absl::Base64Escape(std::string(digest.begin(), digest.end())));
}

WebPage Assemble() {
  // Trusted types with no policy make the browser refuse every way of turning a string into markup or code.
  const std::string policy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; "
      "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
      HashSource(kScript), HashSource(kStyle));
  return {.html = absl::StrReplaceAll(std::string(kMarkup),
                                      {{"/* style */", std::string(kStyle)}, {"/* script */", std::string(kScript)}}),
          .content_type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy", policy}, {"Referrer-Policy", "no-referrer"}}};
}

}  // namespace

const WebPage& ClusterPage() {
  static const WebPage page = Assemble();
  return page;
}

}  // namespace caravan::monitor
