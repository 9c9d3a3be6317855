#include "coordinator/config/cluster_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/files/file.h"
#include "coordinator/config/cluster_keys.h"

namespace caravan::config {
namespace {

constexpr int64_t kMaxFileBytes = 1'000'000;
constexpr size_t kMaxQuotedBytes = 80;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

template <class Config>
std::vector<std::string_view> Names(std::span<const Key<Config>> keys) {
  std::vector<std::string_view> names;
  for (const Key<Config>& key : keys) names.push_back(key.name);
  return names;
}

// The keys that are valid at the top level, or in a node's entry.
struct Level {
  std::vector<std::string_view> keys;
  std::string_view place;

  bool Has(std::string_view key) const { return std::ranges::find(keys, key) != keys.end(); }

  std::string_view Nearest(const std::string& key) const {
    const std::string lower = absl::AsciiStrToLower(key.substr(0, std::min(key.find_first_of(":= "), kMaxQuotedBytes)));
    return std::ranges::min(keys, {}, [&](std::string_view known) { return EditDistance(lower, known); });
  }
};

// Records where the first scalar of the parsed documents is.
struct ContentFinder : YAML::EventHandler {
  std::optional<YAML::Mark> first;

  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t, const std::string&) override {
    if (!first) first = mark;
  }
  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
};

Status CheckPool(const NodeConfig& pool) {
  const auto refuse = [&](std::string_view why) { return Invalid("'{}' names a pool of nodes, {}", pool.name, why); };
  if (pool.launch != Launch::kExternal) return refuse("which something else must start; use `launch: external`");
  if (!pool.host.empty() || !pool.address.empty() || pool.layers)
    return refuse("which cannot share one `host`, `address` or `layers`; leave those out");
  std::string member = pool.name;
  std::ranges::replace(member, '*', '0');
  return pool.Admits(member) ? OkStatus() : refuse("so it may have only letters, digits, '.', '-', '_' and '*'");
}

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_(std::move(path)) { top_.keys.emplace_back("nodes"); }

  StatusOr<ClusterConfig> Read(const std::string& contents) const {
    Lines lines = absl::StrSplit(contents, contents.find('\n') == contents.npos ? '\r' : '\n');
    RETURN_IF_ERROR(CheckWhiteSpace(lines));
    const std::string text = absl::StrJoin(lines, "\n");
    try {
      RETURN_IF_ERROR(RefuseSecondDocument(text));
      return ReadCluster(YAML::Load(text));
    } catch (const YAML::Exception& error) {
      const std::string& line = lines[std::clamp<int64_t>(error.mark.line, 0, std::ssize(lines) - 1)];
      return Wrong(error.mark, "{:?} is not valid YAML ({}); check the indentation, colons and quotes up to here",
                   std::string(absl::StripAsciiWhitespace(line.substr(0, kMaxQuotedBytes))), error.msg);
    }
  }

 private:
  using Lines = std::vector<std::string>;
  using Visitor = std::function<Status(const YAML::Node& key, const YAML::Node& value)>;

  std::string Place(int line) const { return fmt::format("{}:{}", path_.string(), std::max(line, 0) + 1); }

  template <class... Args>
  Status Wrong(const YAML::Mark& mark, fmt::format_string<Args...> format, Args&&... args) const {
    return At(Place(mark.line), Invalid(format, std::forward<Args>(args)...));
  }

  // Refuses white space that YAML forbids. yaml-cpp would report some other error, or misread the line's indentation.
  Status CheckWhiteSpace(Lines& lines) const {
    for (int number = 0; std::string & line : lines) {
      const size_t content = line.find_first_not_of(" \t\r");
      if (content == line.npos || line[content] == '#') {
        line.clear();  // where a tab is harmless
      } else if (line.find('\t') < content) {
        return Invalid("{}: this line is indented with a tab; YAML needs spaces", Place(number));
      } else if (line.find("\u00a0") == content || line.find(":\u00a0") != line.npos) {
        return Invalid("{}: this line has a no-break space, as web pages do; type a plain space", Place(number));
      }
      ++number;
    }
    return OkStatus();
  }

  // YAML::Load would silently ignore a second document. A line that is indented less than the first also begins one.
  Status RefuseSecondDocument(const std::string& text) const {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    ContentFinder finder;
    parser.HandleNextDocument(finder);
    finder.first.reset();
    // The loop is bounded, since the parser turns a stray comma into an endless run of empty documents.
    for (size_t i = 0; i < text.size() && !finder.first && parser.HandleNextDocument(finder);) ++i;
    if (!finder.first) return OkStatus();
    return Wrong(*finder.first, "a second YAML document starts here; remove the `---` or align the top-level keys");
  }

  // Visits the entries that have a value, once their keys are known to be right.
  Status ForEachEntry(const YAML::Node& map, const Level& level, const Level& other, const Visitor& visit) const {
    if (!map.IsMap())
      return Wrong(map.Mark(), "expected `key: value` lines {}, with a space after each colon", level.place);
    std::map<std::string, int> lines;
    for (const auto& entry : map) {
      const std::string& key = entry.first.Scalar();
      const YAML::Mark mark = entry.first.Mark();
      if (other.Has(key) && !level.Has(key)) return Wrong(mark, "the key '{}' belongs {}", key, other.place);
      if (!level.Has(key)) {
        return Wrong(mark, "unknown key '{}'; did you mean '{}'?", key.substr(0, kMaxQuotedBytes), level.Nearest(key));
      }
      if (const auto [earlier, is_new] = lines.emplace(key, mark.line); !is_new) {
        return Wrong(mark, "'{}' was already set on line {}; remove one of the two", key, earlier->second + 1);
      }
      if (!entry.second.IsNull()) RETURN_IF_ERROR(visit(entry.first, entry.second));
    }
    return OkStatus();
  }

  // A list stands for its items with commas between them, as `cpus` takes it.
  static StatusOr<std::string> TextOf(const YAML::Node& value, bool may_be_list) {
    if (value.IsScalar()) return std::string(absl::StripAsciiWhitespace(value.Scalar()));
    if (!value.IsSequence() || !may_be_list) {
      return Invalid("expected one value, not a list or a mapping; put quotes around a value that has brackets");
    }
    std::string text;
    for (const YAML::Node& item : value) {
      if (std::ssize(text) > kMaxFileBytes) return Invalid("the list is too long");
      if (!item.IsScalar()) return Invalid("expected a list of plain values");
      text += (text.empty() ? "" : ",") + item.Scalar();
    }
    return text;
  }

  template <class Config>
  Status Set(std::span<const Key<Config>> keys, const YAML::Node& key, const YAML::Node& value, Config& config) const {
    const auto known = std::ranges::find(keys, key.Scalar(), &Key<Config>::name);
    const StatusOr<std::string> text = TextOf(value, known->placeholder == "LIST");
    const Status status = text.ok() ? known->set({*text, path_.parent_path()}, config) : text.status();
    return At(Place(key.Mark().line), At(key.Scalar(), status));
  }

  StatusOr<NodeConfig> ReadNode(const YAML::Node& map, size_t index) const {
    NodeConfig node{.name = ""};
    std::map<std::string, std::string> typed;
    RETURN_IF_ERROR(ForEachEntry(map, node_, top_, [&](const YAML::Node& key, const YAML::Node& value) {
      typed[key.Scalar()] = value.Scalar();
      return Set(NodeKeys(), key, value, node);
    }));
    const bool elsewhere = !node.host.empty();
    if (node.name.empty()) node.name = elsewhere ? node.host : fmt::format("node{}", index);
    if (!typed.contains("launch") && elsewhere) node.launch = Launch::kSsh;
    if (!typed.contains("launch") && node.IsPool()) node.launch = Launch::kExternal;
    if (node.IsPool()) RETURN_IF_ERROR(At(Place(map.Mark().line), CheckPool(node)));
    if (typed.contains("command") && !elsewhere) {
      return Wrong(map.Mark(), "node '{}' has a `command` and no `host` to run it on; add one", node.name);
    }
    // ssh starts a worker in the home folder, which may not be the one that we have here.
    for (auto [key, path] : {std::pair("model", &node.model), std::pair("hf_home", &node.hf_home)}) {
      if (node.launch == Launch::kSsh && typed[key].starts_with("~/")) *path = "." + typed[key].substr(1);
    }
    if (node.launch == Launch::kLocal) node.host.clear();
    if (node.launch == Launch::kSsh && !elsewhere) {
      return Wrong(map.Mark(), "node '{}' has `launch: ssh` and no `host`; add one", node.name);
    }
    return node;
  }

  Status ReadNodes(const YAML::Node& list, std::vector<NodeConfig>& nodes) const {
    if (!list.IsSequence() || list.size() == 0) {
      return Wrong(list.Mark(), "nodes: expected a list with an entry such as `- name: left` for each node");
    }
    nodes.clear();
    std::map<std::string, int> lines;
    for (const YAML::Node& map : list) {
      ASSIGN_OR_RETURN(NodeConfig node, ReadNode(map, nodes.size()));
      if (const auto [earlier, is_new] = lines.emplace(node.name, map.Mark().line); !is_new) {
        return Wrong(map.Mark(), "the node on line {} is also named '{}'; give each its own `name`",
                     earlier->second + 1, node.name);
      }
      nodes.push_back(std::move(node));
    }
    return OkStatus();
  }

  StatusOr<ClusterConfig> ReadCluster(const YAML::Node& map) const {
    ClusterConfig config;
    if (map.IsNull()) return config;
    RETURN_IF_ERROR(ForEachEntry(map, top_, node_, [&](const YAML::Node& key, const YAML::Node& value) {
      return key.Scalar() == "nodes" ? ReadNodes(value, config.nodes) : Set(ClusterKeys(), key, value, config);
    }));
    return config;
  }

  std::filesystem::path path_;
  Level top_{Names(ClusterKeys()), "at the top level"};
  Level node_{Names(NodeKeys()), "in an entry of `nodes`"};
};

}  // namespace

StatusOr<ClusterConfig> ReadClusterFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(path, kMaxFileBytes));
  return Reader(path).Read(text);
}

}  // namespace caravan::config
