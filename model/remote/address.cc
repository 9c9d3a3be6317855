#include "model/remote/address.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstdlib>

#include "base/files/file.h"
#include "base/files/text_file.h"
#include "base/parse.h"
#include "base/system/environment.h"
#include "model/files/header.h"
#include "model/metadata.h"
#include "model/remote/redacted.h"

namespace caravan::model {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr const char* kHubSite = "https://huggingface.co";
constexpr std::string_view kShortForm = "hf://";
constexpr int64_t kMaxListingBytes = 64 << 20;
constexpr int64_t kMaxSmallFileBytes = 4096;
constexpr size_t kCommitDigits = 40;
constexpr size_t kSha256Digits = 64;

std::string Trimmed(const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); }

std::string ReadWord(const fs::path& path) { return Trimmed(ReadTextFile(path, kMaxSmallFileBytes).value_or("")); }

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Returns the text before `separator`, and removes both from `text`.
std::string_view TakeUpTo(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

// The environment variables of huggingface_hub, with its defaults.
struct Environment {
  static StatusOr<Environment> Read() {
    Environment env;
    if (Variable("HF_HOME", Variable("XDG_CACHE_HOME", Variable("HOME"))).empty()) {
      return Invalid("there is no folder for downloads, since HOME is not set; set HF_HOME");
    }
    const auto folder = [](const char* name, const std::string& fallback) {
      std::error_code ignored;
      return fs::absolute(ExpandHome(Variable(name, fallback)), ignored);
    };
    const fs::path home = folder("HF_HOME", Variable("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
    env.cache = home / "caravan" / "v1";
    env.hub_cache = folder("HF_HUB_CACHE", home / "hub");
    env.hub.url = Trimmed(Variable("HF_ENDPOINT", kHubSite));
    while (env.hub.url.ends_with('/')) env.hub.url.pop_back();
    const fs::path token_file = folder("HF_TOKEN_PATH", home / "token");
    env.hub.token = Trimmed(Variable("HF_TOKEN", ReadWord(token_file)));
    if (!std::ranges::all_of(env.hub.token, absl::ascii_isgraph)) {
      return Invalid("the token in HF_TOKEN or {} has a space or a control character in it", token_file.string());
    }
    const std::string offline = Variable("HF_HUB_OFFLINE");
    env.hub.offline = offline == "1" || ParseBool(absl::AsciiStrToLower(offline)).value_or(false);
    return env;
  }

  fs::path cache;      // Caravan's download cache; the last component is its layout's version
  fs::path hub_cache;  // huggingface_hub's cache, which is only read
  Resource hub;
};

// Consumes a revision from `text`. The hub's own refs/pr/ and refs/convert/ revisions may contain unescaped slashes.
std::string TakeRevision(std::string_view& text) {
  std::string revision;
  for (const std::string_view prefix : {"refs/pr/", "refs/convert/"}) {
    if (revision.empty() && text.starts_with(prefix)) revision = prefix;
  }
  text.remove_prefix(revision.size());
  revision += Unescape(TakeUpTo(text, '/'));
  return revision.empty() ? "main" : revision;
}

// Whether a path on the hub leads to something other than a model.
bool IsOtherKind(std::string_view path) {
  const std::string_view kind = TakeUpTo(path, '/');
  return kind == "datasets" || kind == "spaces" || kind == "kernels" || kind == "buckets";
}

// If `address` is the URL of a model's page or file on the hub, returns the path after the site. URLs of huggingface.co
// count even when HF_ENDPOINT names a mirror.
std::optional<std::string_view> WebPathOnHub(const Environment& env, std::string_view address) {
  for (const std::string& site : {env.hub.url + "/", kHubSite + "/"s, "https://hf.co/"s}) {
    if (address.starts_with(site) && !IsOtherKind(address.substr(site.size()))) return address.substr(site.size());
  }
  return std::nullopt;
}

struct HubAddress {
  std::string owner, repository, revision = "main", path;

  // [models/]OWNER/REPO[@REVISION][/PATH]
  static HubAddress FromShortForm(std::string_view text) {
    if (text.starts_with("models/")) TakeUpTo(text, '/');
    HubAddress address{.owner = std::string(TakeUpTo(text, '/'))};
    const bool has_revision = text.find('@') < text.find('/');
    address.repository = TakeUpTo(text, has_revision ? '@' : '/');
    if (has_revision) address.revision = TakeRevision(text);
    address.path = text;
    return address;
  }

  // OWNER/REPO[/resolve|blob|tree/REVISION[/PATH]][?QUERY]
  static HubAddress FromWebPath(std::string_view text) {
    text = text.substr(0, text.find_first_of("?#"));
    HubAddress address{.owner = std::string(TakeUpTo(text, '/')), .repository = std::string(TakeUpTo(text, '/'))};
    TakeUpTo(text, '/');
    address.revision = TakeRevision(text);
    address.path = Unescape(text);
    return address;
  }

  bool IsValid() const {
    const auto is_word = [](const std::string& word) {
      return IsSafeName(word) && std::ranges::all_of(word, [](char c) {
               return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
             });
    };
    return is_word(owner) && is_word(repository) && IsSafeName(revision) && (path.empty() || IsSafeName(path));
  }

  std::string Label() const {
    return fmt::format("hf://{}/{}{}", owner, repository, revision == "main" ? "" : "@" + EscapeSegment(revision));
  }
};

struct Snapshot {
  std::string commit;
  std::map<std::string, ListedFile> files;
  Status outage;  // as in RemotePath
};

// Parses the hub's response to /api/models/OWNER/REPO/revision/REVISION. A mirror may leave out sizes and checksums.
StatusOr<Snapshot> ParseSnapshot(std::string_view json, const fs::path& hub_copies) {
  ASSIGN_OR_RETURN(const Metadata answer, Metadata::FromJson(json));
  Snapshot snapshot{.commit = std::string(answer.String("sha").value_or(""))};
  if (!IsHex(snapshot.commit, kCommitDigits)) return Invalid("it names no commit");
  for (int i = 0; answer.Has(fmt::format("siblings.{}.rfilename", i)); ++i) {
    const auto key = [i](std::string_view field) { return fmt::format("siblings.{}.{}", i, field); };
    const std::string name(answer.String(key("rfilename")).value_or(""));
    if (!IsSafeName(name)) return Invalid("it lists '{}', which is outside the repository", Printable(name));
    ListedFile& file = snapshot.files[name];
    const int64_t listed_size = file.version.size = answer.Integer(key("size")).value_or(-1);
    const std::string_view sha256 = answer.String(key("lfs.sha256")).value_or("");
    if (IsHex(sha256, kSha256Digits)) file.sha256 = sha256;
    // A blob serves every commit in which the file is unchanged.
    for (const fs::path& copy :
         {hub_copies / "snapshots" / snapshot.commit / name, hub_copies / "blobs" / file.sha256}) {
      std::error_code absent;
      const auto size = static_cast<int64_t>(fs::file_size(copy, absent));
      if (!absent && (listed_size < 0 || size == listed_size)) file.copy = copy;
    }
  }
  return snapshot;
}

// Returns the files of a revision that are in huggingface_hub's cache.
std::optional<Snapshot> FindHubSnapshot(const fs::path& hub_copies, const std::string& revision) {
  Snapshot snapshot{.commit = IsHex(revision, kCommitDigits) ? revision : ReadWord(hub_copies / "refs" / revision)};
  if (!IsHex(snapshot.commit, kCommitDigits)) return std::nullopt;
  const LocalFolder folder(hub_copies / "snapshots" / snapshot.commit);
  for (const std::string& name : folder.List("").value_or(std::vector<std::string>{}))
    snapshot.files[name].copy = folder.Locate(name);
  return snapshot.files.empty() ? std::nullopt : std::optional(snapshot);
}

StatusOr<std::string> AskForListing(Resource hub, const HubAddress& address, const ProgressCallback& progress) {
  hub.url += fmt::format("/api/models/{}/{}/revision/{}?blobs=true", address.owner, address.repository,
                         EscapeSegment(address.revision));
  std::string json;
  ParallelJob job("the download", progress);
  RETURN_IF_ERROR(Transfer(hub, 0, std::nullopt, [&](const Response&, std::string_view piece) {
    json += piece;
    return std::ssize(json) <= kMaxListingBytes ? job.Advance() : Invalid("its list of files does not end");
  }));
  return json;
}

// A commit needs no pin of its own where a branch or a tag has been pinned to it.
std::optional<Snapshot> FindPinnedCommit(const fs::path& pins, const std::string& commit, const fs::path& hub_copies) {
  if (!IsHex(commit, kCommitDigits)) return std::nullopt;
  for (const std::string& name : LocalFolder(pins).List("").value_or(std::vector<std::string>{})) {
    StatusOr<Snapshot> snapshot = ParseSnapshot(ReadWholeFile(pins / name, kMaxListingBytes).value_or(""), hub_copies);
    if (snapshot.ok() && snapshot->commit == commit) return *std::move(snapshot);
  }
  return std::nullopt;
}

// Finds the revision's commit and files. Sets `origin.pin` if they came from the hub.
StatusOr<Snapshot> FindSnapshot(const Environment& env, const HubAddress& address, Origin& origin,
                                const ProgressCallback& progress) {
  const fs::path hub_copies = env.hub_cache / fmt::format("models--{}--{}", address.owner, address.repository);
  if (const StatusOr<std::string> pin = ReadWholeFile(origin.pin_path, kMaxListingBytes); pin.ok()) {
    StatusOr<Snapshot> snapshot = ParseSnapshot(*pin, hub_copies);
    if (!snapshot.ok())
      return Invalid("{} is damaged ({}); delete it", origin.pin_path.string(), Message(snapshot.status()));
    return snapshot;
  }
  if (std::optional<Snapshot> pinned = FindPinnedCommit(origin.pin_path.parent_path(), address.revision, hub_copies)) {
    return *std::move(pinned);
  }
  const StatusOr<std::string> json = AskForListing(env.hub, address, progress);
  if (absl::IsCancelled(json.status())) return json.status();
  if (json.ok()) {
    origin.pin = *json;
    StatusOr<Snapshot> snapshot = ParseSnapshot(*json, hub_copies);
    if (!snapshot.ok())
      return Invalid("the answer of {} is not a model hub's ({}); check HF_ENDPOINT", Redacted(env.hub.url),
                     Message(snapshot.status()));
    return snapshot;
  }
  Status outage = json.status();
  // The hub answers 401 for a repository that does not exist, too.
  if (absl::IsNotFound(outage) || absl::IsPermissionDenied(outage)) {
    outage = Error(outage.code(), "{}; check the name and the revision{}", Message(outage), origin.access_remedy);
  }
  std::optional<Snapshot> snapshot = FindHubSnapshot(hub_copies, address.revision);
  if (!snapshot) return outage;
  snapshot->outage = At(address.Label(), outage);
  return *std::move(snapshot);
}

StatusOr<RemotePath> OpenOnHub(const Environment& env, const HubAddress& address, std::string_view typed,
                               const ProgressCallback& progress) {
  if (!address.IsValid()) return Invalid("{} is not of the form hf://OWNER/REPO[@REVISION][/PATH]", Redacted(typed));
  const fs::path cache = env.cache / "hub" / address.owner / address.repository;
  Origin origin{
      .label = address.Label() + "/",
      .base = env.hub,
      .access_remedy = "; for a private or gated model, set HF_TOKEN to the token of an account that has access",
      .pin_path = cache / "pins" / (EscapeSegment(address.revision) + ".json")};
  StatusOr<Snapshot> snapshot = FindSnapshot(env, address, origin, progress);
  RETURN_IF_ERROR(At(address.Label(), snapshot.status()));

  std::string name = address.path;
  if (!name.empty() && !snapshot->files.contains(name)) {
    if (!name.ends_with('/')) name += '/';
    if (!std::ranges::any_of(snapshot->files, [&](const auto& file) { return file.first.starts_with(name); })) {
      RETURN_IF_ERROR(snapshot->outage);
      return Error(StatusCode::kNotFound, "{} has no {} in commit {}{}", address.Label(), address.path,
                   snapshot->commit,
                   FileExists(origin.pin_path)
                       ? fmt::format("; to move to the newest commit, delete {}", origin.pin_path.string())
                       : "");
    }
  }
  origin.base.url += fmt::format("/{}/{}/resolve/{}/", address.owner, address.repository, snapshot->commit);
  origin.pinned = fmt::format("hf://{}/{}@{}/", address.owner, address.repository, snapshot->commit);
  origin.cache = cache / snapshot->commit;
  origin.listing = std::move(snapshot->files);
  return RemotePath{std::make_unique<RemoteFolder>(std::move(origin), progress), name, snapshot->outage};
}

// Opens a URL on a plain HTTP server, to which the hub's token is never sent.
StatusOr<RemotePath> OpenOnServer(const Environment& env, std::string_view url, const ProgressCallback& progress) {
  std::string_view rest = url.substr(0, url.find('#'));
  std::string path(TakeUpTo(rest, '?'));
  if (std::ranges::count(path, '/') == 2) path += '/';
  const std::string base = path.substr(0, path.rfind('/') + 1), name = Unescape(path.substr(base.size()));
  const std::string query = rest.empty() ? "" : fmt::format("?{}", rest);
  const auto last_part = [](const fs::path& folder) { return EscapeSegment(folder.parent_path().filename().native()); };
  const std::string label = Redacted(base), folder_name = last_part(label);
  if (!IsSafeName(folder_name) || !(name.empty() || IsSafeName(name)))
    return Invalid("{} does not name a file or a folder", Redacted(url));
  const fs::path parent = env.cache / "url" / ShortHash(base + query);
  Origin origin{
      .label = label, .base = {.url = base, .offline = env.hub.offline}, .query = query, .cache = parent / folder_name};
  // An existing cache may have this folder under a name that contains the URL's password. Rename it, since messages
  // show the path.
  if (const fs::path old_path = parent / last_part(base); old_path != origin.cache) {
    std::error_code error;
    fs::rename(old_path, origin.cache, error);
    if (error && fs::exists(old_path, error) && !fs::exists(origin.cache, error)) origin.cache = old_path;
  }
  return RemotePath{std::make_unique<RemoteFolder>(std::move(origin), progress), name};
}

}  // namespace

StatusOr<RemotePath> OpenAddress(std::string_view address, const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const Environment env, Environment::Read());
  if (address.starts_with(kShortForm)) {
    const std::string_view path = address.substr(kShortForm.size());
    if (!IsOtherKind(path)) return OpenOnHub(env, HubAddress::FromShortForm(path), address, progress);
    return Invalid("{} is not a model's repository; for a public file there, give its https:// download address",
                   Redacted(address));
  }
  if (const std::optional<std::string_view> path = WebPathOnHub(env, address)) {
    return OpenOnHub(env, HubAddress::FromWebPath(*path), address, progress);
  }
  if (address.starts_with("https://") || address.starts_with("http://")) return OpenOnServer(env, address, progress);
  return Invalid("{}: a model's address starts with hf:// or https://", Redacted(address));
}

StatusOr<fs::path> DownloadsFolder() {
  ASSIGN_OR_RETURN(const Environment env, Environment::Read());
  return env.cache;
}

StatusOr<std::vector<std::string>> VariablesFor(std::string_view address) {
  ASSIGN_OR_RETURN(const Environment env, Environment::Read());
  std::vector<std::string> variables;
  if (env.hub.offline) variables.emplace_back("HF_HUB_OFFLINE=1");
  if (!address.starts_with(kShortForm) && !WebPathOnHub(env, address)) return variables;
  if (env.hub.token.empty() && Variable("HF_ENDPOINT").empty()) return variables;
  // Always send the endpoint together with the token, because the node's own settings may be for another hub. A space
  // means no token, whereas an empty value would leave the node's token file in effect.
  variables.push_back("HF_TOKEN=" + (env.hub.token.empty() ? " " : env.hub.token));
  variables.push_back("HF_ENDPOINT=" + env.hub.url);
  return variables;
}

}  // namespace caravan::model
