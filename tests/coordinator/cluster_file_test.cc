#include "coordinator/config/cluster_file.h"

#include <absl/strings/str_replace.h>

#include <cstdlib>

#include "coordinator/config/cluster_keys.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace config;

using ::testing::ElementsAre;

class ClusterFile : public ::testing::Test {
 protected:
  StatusOr<ClusterConfig> Read(std::string_view text) {
    WriteFile(folder_ / "c.yaml", text);
    ASSIGN_OR_RETURN(ClusterConfig config, ReadClusterFile(folder_ / "c.yaml"));
    RETURN_IF_ERROR(CheckSettings(config));
    return config;
  }

  TempDir folder_;
};

TEST_F(ClusterFile, NeedsOnlyTheModelWhichIsRelativeToTheFile) {
  const ClusterConfig config = Must(Read("model: my models/k.gguf"));
  EXPECT_EQ(config.model, folder_ / "my models/k.gguf");
  EXPECT_EQ(config.listen.ToString(), "127.0.0.1:8080");
  ASSERT_EQ(config.nodes.size(), 1);
  EXPECT_EQ(config.nodes[0].launch, Launch::kLocal);
}

TEST_F(ClusterFile, SetsEveryKey) {
  WriteFile(folder_ / "key", "secret\r\n");
  const ClusterConfig config = Must(Read(R"(
model: hf://owner/repo
context: 4096
listen: 0.0.0.0:9000
cluster_listen: "[::1]:7400"
api_key_file: key
precision: float
kv_type: BF16
cache_tokens: 8192
chunk_tokens: 128
max_sequences: 3
max_token_gap: 0.25s
workers_per_stage: 3
cache_dir: prompts
cache_disk: 5GB
draft_model: small.gguf
nodes:
  - {name: left, workers: 2, threads: 3, cpus: [0-2, 8], layers: 0-30, model: /k.gguf, launch: external}
  - {host: right.example, memory: 1.5TB, memory_bandwidth: 400GB/s}
)"));
  EXPECT_EQ(config.model, "hf://owner/repo");
  EXPECT_EQ(config.context, 4096);
  EXPECT_EQ(config.listen.ToString(), "0.0.0.0:9000");
  EXPECT_EQ(config.cluster_listen.ToString(), "[::1]:7400");
  EXPECT_EQ(config.api_key, "secret");
  EXPECT_EQ(config.precision, Precision::kFloat);
  EXPECT_EQ(config.kv_type, KvType::kBf16);
  EXPECT_EQ(config.cache_tokens, 8192);
  EXPECT_EQ(config.chunk_tokens, 128);
  EXPECT_EQ(config.max_sequences, 3);
  EXPECT_EQ(config.max_token_gap, std::chrono::milliseconds(250));
  EXPECT_EQ(config.workers_per_stage, 3);
  EXPECT_EQ(config.cache_dir, folder_ / "prompts");
  EXPECT_EQ(config.cache_disk_bytes, 5'000'000'000);
  EXPECT_EQ(config.draft_model, folder_ / "small.gguf");
  ASSERT_EQ(config.nodes.size(), 2);
  const NodeConfig& left = config.nodes[0];
  EXPECT_EQ(left.workers, 2);
  EXPECT_EQ(left.threads, 3);
  EXPECT_THAT(left.cpus, ElementsAre(0, 1, 2, 8));
  EXPECT_EQ(left.layers, (LayerRange{0, 31}));
  EXPECT_EQ(left.model, "/k.gguf");
  EXPECT_EQ(left.launch, Launch::kExternal);
  const NodeConfig& right = config.nodes[1];
  EXPECT_EQ(right.name, "right.example");
  EXPECT_EQ(right.launch, Launch::kSsh);
  EXPECT_EQ(right.memory_bytes, 1'500'000'000'000);
  EXPECT_EQ(right.bytes_per_second, 400'000'000'000);
}

TEST_F(ClusterFile, ReadsTheSameHoweverItWasSavedOrTyped) {
  const std::string clean = "model: /k.gguf\ncontext: 4096\nnodes:\n  - name: left\n    memory: 192GB\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : clean) utf16 += {letter, '\0'};
  const auto with = [&](const char* from, const char* to) { return absl::StrReplaceAll(clean, {{from, to}}); };
  for (const std::string& text :
       {"\xEF\xBB\xBF" + clean, utf16, "---\n" + clean + "...\n", clean + "---\n", clean + "\t\n\t# note\n",
        with("\n", "\r\n"), with("\n", "\r"), with("\n", "  # note\n\n"), with(": ", ":\t"), with("4096", "\"4096\""),
        with("4096", "' 4096 '"), with("192GB", "192 gb"), with("192GB", "192G"),
        clean + "kv_type: ~\ncache_tokens:\nchunk_tokens: auto"}) {
    SCOPED_TRACE(text);
    const ClusterConfig config = Must(Read(text));
    EXPECT_EQ(config.model, "/k.gguf");
    EXPECT_EQ(config.context, 4096);
    EXPECT_EQ(config.nodes.at(0).name, "left");
    EXPECT_EQ(config.nodes.at(0).memory_bytes, 192'000'000'000);
  }
}

TEST_F(ClusterFile, ExpandsTheHomeFolder) {
  setenv("HOME", "/home/someone", 1);
  EXPECT_EQ(Must(Read("model: ~/k.gguf")).model, "/home/someone/k.gguf");
}

TEST_F(ClusterFile, AMistakeGetsItsLineAndCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "no model is named"},
      {"model: k\ncontxt: 4096", "c.yaml:2: unknown key 'contxt'; did you mean 'context'?"},
      {"model: k\nKV-Type: f16", "did you mean 'kv_type'?"},
      {"model: k\nnodes:\n- name: a\n  memroy:", "c.yaml:4: unknown key 'memroy'; did you mean 'memory'?"},
      {"model: k\nworkers: 2", "c.yaml:2: the key 'workers' belongs in an entry of `nodes`"},
      {"model: k\nnodes:\n- context: 5", "c.yaml:3: the key 'context' belongs at the top level"},
      {"model: k\ncontext: 1\ncontext: 2", "c.yaml:3: 'context' was already set on line 2"},
      {"model: k\nnodes:\n\t- name: a", "c.yaml:3: this line is indented with a tab"},
      {"model: k\n---\ncontext: 5", "c.yaml:3: a second YAML document"},
      {"  model: k\ncontext: 5", "c.yaml:2: a second YAML document"},
      {"model:k", "c.yaml:1: expected `key: value` lines"},
      {"```yaml\nmodel: k", "c.yaml:1: \"```yaml\" is not valid YAML"},
      {"model:\u00a0k", "c.yaml:1: this line has a no-break space"},
      {"model: " + std::string(100'000, '['), "is not valid YAML"},
      {",", "no model is named"},
      {"model: [a, b]", "c.yaml:1: model: expected one value"},
      {"model: k\ncontext: 256k", "c.yaml:2: context: '256k' is not a whole number"},
      {"model: k\ncontext: 0", "from 1 to"},
      {"model: k\nprecision: double", "'double' is not one of fast, float"},
      {"model: k\nnodes:\n  name: a", "c.yaml:3: nodes: expected a list"},
      {"model: k\nnodes: []", "nodes: expected a list"},
      {"model: k\nnodes: &loop [*loop]", "expected `key: value` lines"},
      {"model: k\nnodes:\n- name: a\n- name: a", "c.yaml:4: the node on line 3 is also named 'a'"},
      {"model: k\nnodes:\n- memory: 192", "c.yaml:3: memory: '192' has no unit"},
      {"model: k\nnodes:\n- layers: 30-0", "c.yaml:3: layers: '30-0' is not a range"},
      {"model: k\nnodes:\n- launch: ssh", "has `launch: ssh` and no `host`"},
      {"model: k\nnodes:\n- host: -oProxyCommand=x", "cannot be a name"},
      {"model: k\ncontext: 100\ncache_tokens: 99", "cache_tokens is 99, which cannot hold a context of 100"},
      {"model: k\nchunk_tokens: 8\nmax_sequences: 9", "chunk_tokens is 8"},
      {"model: k\nworkers_per_stage: 9", "c.yaml:2: workers_per_stage: '9' is neither a whole number from 1 to 8"},
      {"model: k\nworkers_per_stage: 0", "nor 'auto'"},
      {"model: k\nmax_token_gap: 500", "c.yaml:2: max_token_gap: '500' is not a time"},
      {"model: k\ncache_dir: true", "c.yaml:2: cache_dir: 'true' is not a folder"},
      {"model: k\ncache_disk: 1GB", "no cache_dir says where"},
      {"model: k\ncache_dir: d\nprefix_cache: false", "cache_dir keeps the prefix cache, which is turned off"},
      {"model: k\ndraft_model: d\nspeculation: no", "draft_model serves speculation, which is turned off"},
      {"model: k\nlisten: 0.0.0.0:8080", "add api_key_file"},
      {"model: k\napi_key_file: absent", "c.yaml:2: api_key_file: "},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(Read(text), FailsWith(message)) << text.substr(0, 80);
}

TEST_F(ClusterFile, AChatTemplateIsReadFromBesideTheFile) {
  const auto read = [&](const std::string& contents) {
    WriteFile(folder_ / "chat.jinja", contents);
    return Read("model: k\nchat_template: chat.jinja");
  };
  EXPECT_EQ(Must(read("\uFEFF{{ messages }}\r\n")).chat_template, "{{ messages }}\r\n");
  EXPECT_EQ(Must(read("{% if a %}b{% endif %} \n\n \n")).chat_template, "{% if a %}b{% endif %}");
  EXPECT_EQ(Must(Read("model: k\nchat_template: none")).chat_template, "");
  EXPECT_THAT(read("\n{% if %}"),
              FailsWith("c.yaml:2: chat_template: " + (folder_ / "chat.jinja").string() + ": line 2"));
  EXPECT_THAT(read(""), FailsWith("chat.jinja is empty"));
  EXPECT_THAT(read(R"({"chat_template": "{{ messages }}"})"), FailsWith("chat.jinja is JSON; save the template alone"));
  EXPECT_THAT(read("\xFF\xFE{"), FailsWith("UTF-8"));
  EXPECT_THAT(Read("model: k\nchat_template: absent.jinja"), FailsWith("absent.jinja"));
  EXPECT_THAT(Read("model: k\nchat_template: '{{ messages }}'"), FailsWith("this is a template and not a path"));
}

TEST_F(ClusterFile, WordsTurnSettingsOffOrLeaveThemToBeChosen) {
  const ClusterConfig config =
      Must(Read("model: k\nprefix_cache: false\nspeculation: off\nworkers_per_stage: Auto\ncache_dir: none\n"
                "draft_model: none\nnodes: [{workers: auto}]"));
  EXPECT_FALSE(config.prefix_cache || config.speculation);
  EXPECT_EQ(config.workers_per_stage, kMeasureLinks);
  EXPECT_EQ(config.cache_dir + config.draft_model, "");
  EXPECT_EQ(config.nodes[0].workers, std::nullopt);
}

TEST_F(ClusterFile, DescribesOtherMachines) {
  const ClusterConfig config = Must(Read(R"(
model: k
tls_cert_file: my cert.pem
tls_key_file: /key.pem
allowed_hosts: [LLM.example, box]
shutdown_timeout: 0
worker_timeout: "5 m"
gpu_loop: yes
gpu_link: NCCL
nodes:
  - {host: me@left, command: ~/my bin/caravan, model: ~/k, hf_home: /big, address: "[fd00::2]", ports: 7401 - 7402}
  - {name: pod-*, load: read}
)"));
  EXPECT_EQ(config.tls_cert_file, folder_ / "my cert.pem");
  EXPECT_THAT(config.allowed_hosts, ElementsAre("llm.example", "box"));
  EXPECT_EQ(config.shutdown_timeout.count(), 0);
  EXPECT_EQ(config.worker_timeout, std::chrono::minutes(5));
  EXPECT_TRUE(config.gpu_loop && config.gpu_link == GpuLink::kNccl);
  const NodeConfig& left = config.nodes.at(0);
  EXPECT_THAT((std::vector{left.command, left.model, left.hf_home, left.address}),
              ElementsAre("~/my bin/caravan", "./k", "/big", "fd00::2"));
  EXPECT_EQ(left.ports, (PortRange{7401, 7402}));
  const NodeConfig& pool = config.nodes.at(1);
  EXPECT_TRUE(pool.launch == Launch::kExternal && pool.read_weights && !left.read_weights);
  EXPECT_TRUE(pool.Admits("pod-7.a"));
  EXPECT_FALSE(pool.Admits("pad-7") || pool.Admits("pod-*") || pool.Admits("pod-\n"));
}

TEST_F(ClusterFile, RefusesWhatNoMachineCouldHonour) {
  const auto node = [this](const std::string& keys) { return Read("model: k\nnodes: [{" + keys + "}]"); };
  EXPECT_THAT(node("host: -oProxyCommand=x"), FailsWith("does not start with '-'"));
  EXPECT_THAT(node("command: /bin/caravan"), FailsWith("no `host`"));
  EXPECT_THAT(node("address: '10.0.0.2:7400'"), FailsWith("without a port"));
  EXPECT_THAT(node("address: 0.0.0.0"), FailsWith("cannot be dialled"));
  EXPECT_THAT(node("ports: 7401-70000"), FailsWith("from 1 to 65535"));
  EXPECT_THAT(node("ports: 7401-7403, workers: 2"), FailsWith("widen it to 7401-7404"));
  EXPECT_THAT(node("name: pod-*, launch: local"), FailsWith("use `launch: external`"));
  EXPECT_THAT(node("name: pod-*, layers: 0-3"), FailsWith("cannot share one"));
  EXPECT_THAT(node("name: 'pod-?*'"), FailsWith("only letters"));
  EXPECT_THAT(Read("model: k\ntls_key_file: key.pem"), FailsWith("give both"));
}

TEST(Configs, EveryExampleIsValid) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(SourcePath("configs"))) {
    if (file.path().extension() != ".yaml") continue;
    EXPECT_OK(CheckSettings(Must(ReadClusterFile(file.path())))) << file.path();
    ++count;
  }
  EXPECT_GE(count, 8);
}

}  // namespace
}  // namespace caravan::test
