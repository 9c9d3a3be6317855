#include "model/source.h"

#include <cstdlib>
#include <future>

#include "model/remote/partial_file.h"
#include "model/remote/redacted.h"
#include "tests/model/hub_test.h"

namespace caravan::test {
namespace {

using namespace model;

namespace fs = std::filesystem;
using testing::Contains;
using testing::Not;

using Download = HubTest;

TEST_F(Download, HappensOnceAndStaysAtItsCommit) {
  const std::string first = Publish();
  EXPECT_TRUE(Fetch() == first);
  hub_.TakeTraffic();
  const std::string second = Publish({.architecture = kLlama.architecture, .seed = 2, .layers = 2});
  hub_.Set({.commit = std::string(40, 'b')});
  EXPECT_TRUE(Fetch() == first);
  EXPECT_EQ(Must(OpenHeaders(kModel)).fingerprint(), Must(Checkpoint::Open(Must(FetchModel(kModel)))).fingerprint());
  EXPECT_OK(FetchTokenizer(kModel));
  EXPECT_EQ(hub_.TakeTraffic().requests, 0);
  EXPECT_TRUE(Fetch(std::string(kModel) + "@refs%2Fpr%2F1/tiny.gguf") == second);
}

TEST_F(Download, TakesOnlyWhatServingNeeds) {
  WriteTinySafetensors(repository_.path(), {.architecture = kLlama.architecture, .layers = 1, .parts = 2});
  for (const char* name : {"tokenizer.json", "pytorch_model.bin", "consolidated.safetensors"})
    WriteFile(repository_ / name, "{}");
  hub_.Set({.details = false});
  EXPECT_EQ(ReadFile(Must(FetchTokenizer(kModel)).path / "tokenizer.json"), "{}");
  EXPECT_THAT(CachedNames(), Not(Contains(testing::EndsWith(".safetensors"))));

  EXPECT_EQ(Must(Checkpoint::Open(Must(FetchModel(kModel, Quietly)))).model().name, "tiny");
  EXPECT_THAT(CachedNames(), Not(Contains(testing::AnyOf("pytorch_model.bin", "consolidated.safetensors"))));
}

TEST_F(Download, OfHeadersAloneLeavesTheWeights) {
  const auto size = std::ssize(Publish({.parts = 2}));
  const Checkpoint remote = Must(OpenHeaders(kModel));
  EXPECT_EQ(remote.model().LayerCount(), 4);
  EXPECT_EQ(remote.files()[0].path, "hf://owner/tiny/tiny-00001-of-00002.gguf");
  EXPECT_EQ(Must(Must(FetchTokenizer(kModel)).gguf->Strings("tokenizer.ggml.tokens")).size(), kTinyVocabulary);
  EXPECT_LT(hub_.TakeTraffic().file_bytes, size / 4);
  EXPECT_THAT(CachedNames(), testing::IsEmpty());
}

TEST_F(Download, OfAnUnusableModelDoesNotStart) {
  GgufContents contents = TinyGguf(kLlama);
  contents.keys["general.architecture"] = std::string("mamba");
  WriteGguf(repository_ / "tiny", contents);
  EXPECT_THAT(FetchModel(kModel), FailsWith("hf://owner/tiny/tiny.gguf: general.architecture is 'mamba'"));
  EXPECT_THAT(CachedNames(), testing::IsEmpty());
}

TEST_F(Download, ThatWasInterruptedIsNoModelAndResumes) {
  const std::string file = Publish();
  EXPECT_TRUE(absl::IsCancelled(FetchModel(kModel, UntilHalf).status()));
  EXPECT_THAT(CachedNames(), Not(Contains("tiny.gguf")));
  hub_.TakeTraffic();
  EXPECT_TRUE(Fetch() == file);
  EXPECT_LT(hub_.TakeTraffic().file_bytes, std::ssize(file) * 3 / 4);
}

TEST_F(Download, ResumesFromAServerThatIgnoresRanges) {
  const std::string file = Publish();
  hub_.Set({.details = false, .ranges = false});
  EXPECT_FALSE(FetchModel(kModel, UntilHalf).ok());
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, OutlastsBrokenConnectionsAndABusyServer) {
  const std::string file = Publish();
  hub_.Set({.drop_after = 100'000, .refusals = 1});
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, OutlastsAnOutageOnceItHasBegun) {
  Publish();
  hub_.Set({.drop_after = 100'000});
  bool begun = false;
  EXPECT_OK(FetchModel(kModel, [&](int64_t done_bytes, int64_t) {
    if (done_bytes > 0 && !std::exchange(begun, true)) hub_.Set({.refusals = 3});
    return true;
  }));
  EXPECT_TRUE(begun);
}

TEST_F(Download, WaitsAsLongAsTheServerAsks) {
  const std::string file = Publish();
  for (const char* header : {"Retry-After: 3600", R"(RateLimit: "resolvers";r=0;t=3600)"}) {
    hub_.Set({.refusals = 1, .wait_header = header});
    EXPECT_THAT(FetchModel(kModel), FailsWith("status 429, and asks for a pause of 3600 s")) << header;
  }

  // No request is sent during the pause, which can be cancelled.
  hub_.Set({.refusals = 1, .wait_header = R"(RateLimit: "api";r=0;t=300)"});
  hub_.TakeTraffic();
  int requests = 0, ticks = 0;
  const auto cancel_soon = [&](int64_t, int64_t) {
    return (requests += hub_.TakeTraffic().requests) == 0 || ++ticks < 20;
  };
  EXPECT_TRUE(absl::IsCancelled(FetchModel(kModel, cancel_soon).status()));
  EXPECT_EQ(requests, 1);

  hub_.Set({.refusals = 1, .wait_header = R"(RateLimit: "api";r=0;t=1)"});
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, WaitsForNoLimitThatHasRequestsLeft) {
  const std::string file = Publish();
  hub_.Set({.refusals = 1, .wait_header = R"(RateLimit: "resolvers";r=2999;t=3600)"});
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, StillRetriesAfterARateLimitPause) {
  Publish();
  hub_.Set({.refusals = 1, .wait_header = "Retry-After: 3"});
  int requests = 0;
  EXPECT_OK(Transfer({.url = hub_.plain_url() + "tiny.gguf"}, 0, 1, [&](const Response&, std::string_view) {
    if (requests == 0 && (requests = hub_.TakeTraffic().requests) > 0) hub_.Set({.refusals = 1});
    return OkStatus();
  }));
  EXPECT_EQ(requests + hub_.TakeTraffic().requests, 3);
}

TEST_F(Download, AsksAgainForALinkThatHasExpired) {
  const std::string file = Publish();
  hub_.Set({.expired_links = 1});
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, ThatIsCorruptIsDiscarded) {
  const std::string file = Publish();
  hub_.Set({.corrupt = true});
  EXPECT_THAT(FetchModel(kModel, Quietly), FailsWith("tiny.gguf: the download does not match its checksum"));
  hub_.Set({});
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, ByManyAtOnceTransfersOneCopy) {
  const std::string file = Publish();
  std::vector<std::future<std::string>> fetches(3);
  for (auto& fetch : fetches) fetch = std::async(std::launch::async, [] { return Fetch(); });
  for (auto& fetch : fetches) EXPECT_TRUE(fetch.get() == file);
  EXPECT_LT(hub_.TakeTraffic().file_bytes, std::ssize(file) * 3 / 2);
}

TEST_F(Download, ThatCannotFitIsRefused) {
  WriteTinySafetensors(repository_.path(), {.architecture = kLlama.architecture, .layers = 1});
  hub_.Set({.extra_listing = R"({"rfilename": "tokenizer.json", "size": 1000000000000000000})"});
  EXPECT_THAT(FetchModel(kModel), FailsWith("set HF_HOME to a folder on a larger disk"));
}

TEST_F(Download, SendsTheTokenToTheHubAlone) {
  const std::string file = Publish();
  hub_.Set({.token = "secret"});
  EXPECT_THAT(FetchModel(kModel), FailsWith("set HF_TOKEN"));
  setenv("HF_TOKEN", "expired", 1);
  EXPECT_THAT(FetchModel(kModel), FailsWith("status 401 (Invalid credentials in Authorization header)"));
  setenv("HF_TOKEN", "secret\nX-Other: 1", 1);
  EXPECT_THAT(FetchModel(kModel), FailsWith("has a space or a control character"));
  unsetenv("HF_TOKEN");
  WriteFile(home_ / "token", "secret\n");
  EXPECT_TRUE(Fetch() == file);
  EXPECT_TRUE(Fetch(hub_.plain_url() + "tiny.gguf") == file);
  fs::rename(home_ / "token", home_ / "moved");
  setenv("HF_TOKEN_PATH", (home_ / "moved").c_str(), 1);
  EXPECT_OK(OpenHeaders(std::string(kModel) + "@refs%2Fpr%2F1"));
  EXPECT_FALSE(hub_.TakeTraffic().token_leaked);
}

TEST_F(Download, UsesTheHubClientsCopy) {
  const std::string file = Publish();
  fs::create_directories(home_ / "hub/models--owner--tiny/blobs");
  WriteFile(home_ / "hub/models--owner--tiny/blobs" / Sha256Of(file), file);
  EXPECT_TRUE(Fetch() == file);
  EXPECT_EQ(hub_.TakeTraffic().file_bytes, 0);
  fs::remove_all(home_ / "hub");
  EXPECT_TRUE(Fetch() == file);
}

TEST_F(Download, IsNotNeededOfflineIfTheHubClientHasTheModel) {
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_THAT(FetchModel(kModel), FailsWith("HF_HUB_OFFLINE is set"));
  const fs::path copies = home_ / "hub/models--owner--tiny";
  const std::string commit(40, 'c');
  fs::create_directories(copies / "snapshots" / commit);
  fs::create_directories(copies / "refs");
  WriteFile(copies / "refs/main", commit);
  const fs::path snapshot = copies / "snapshots" / commit;

  // Some of it is not enough, and the rest is not said to be missing from the repository.
  WriteFile(snapshot / "README.md", "");
  EXPECT_THAT(FetchModel(kModel), FailsWith("HF_HUB_OFFLINE is set"));
  EXPECT_THAT(FetchModel(std::string(kModel) + "/tiny.gguf"), FailsWith("HF_HUB_OFFLINE is set"));
  fs::remove(WriteGguf(snapshot / "tiny", TinyGguf(kLlama), 2));
  EXPECT_THAT(FetchModel(kModel), FailsWith("HF_HUB_OFFLINE is set"));
  fs::remove(snapshot / "tiny-00002-of-00002.gguf");

  const std::string file = ReadFile(WriteTinyModel(snapshot, kLlama));
  EXPECT_TRUE(Fetch() == file);
  EXPECT_EQ(hub_.TakeTraffic().requests, 0);
}

TEST_F(Download, FromSeveralCheckpointsNeedsAName) {
  Publish();
  fs::create_directory(repository_ / "Q4 K");
  const std::string file = ReadFile(WriteGguf(repository_ / "Q4 K/big", TinyGguf(kLlama), 2));
  EXPECT_THAT(
      FetchModel(kModel),
      FailsWith("name one of them:\n  hf://owner/tiny/Q4 K/big-00001-of-00002.gguf\n  hf://owner/tiny/tiny.gguf"));
  EXPECT_TRUE(Fetch("hf://owner/tiny/Q4 K") == file);
  EXPECT_TRUE(Fetch(hub_.endpoint() + "/owner/tiny/blob/main/Q4%20K/big-00002-of-00002.gguf?download=true") == file);
}

TEST_F(Download, TakesAddressesAsTheHubClientWritesThem) {
  const std::string file = Publish();
  const std::string page = hub_.endpoint() + "/owner/tiny/";
  for (const std::string address : {"hf://owner/tiny@refs/pr/1", "hf://models/owner/tiny@refs/pr/1/tiny.gguf"}) {
    EXPECT_TRUE(Fetch(address) == file) << address;
  }
  for (const char* path : {"tree/refs/pr/1", "blob/refs/pr/1/tiny.gguf", "resolve/refs%2Fpr%2F1/tiny.gguf"}) {
    EXPECT_TRUE(Fetch(page + path) == file) << path;
  }
  EXPECT_THAT(CachedNames(), Not(Contains("main.json")));

  // HubVariables asks no server, and is empty for an address that does not go to the hub.
  for (const std::string site : {"https://huggingface.co/", "https://hf.co/"}) {
    EXPECT_THAT(Must(HubVariables(site + "owner/tiny")), Contains("HF_ENDPOINT=" + hub_.endpoint()));
    EXPECT_THAT(Must(HubVariables(site + "datasets/owner/tiny/resolve/main/tiny.gguf")), testing::IsEmpty());
  }
  EXPECT_THAT(FetchModel("hf://datasets/owner/tiny"), FailsWith("is not a model's repository"));
}

TEST_F(Download, FromAPlainServerNeverJoinsTwoVersions) {
  const std::string url = hub_.plain_url() + "tiny.gguf?key=1";
  Publish();
  EXPECT_FALSE(FetchModel(url, UntilHalf).ok());
  const std::string changed = Publish({.architecture = kLlama.architecture, .seed = 2, .layers = 2});
  EXPECT_TRUE(Fetch(url) == changed);
}

TEST_F(Download, FromAPlainServerNeverJoinsTheFilesOfTwoVersions) {
  const auto upload = [&](int version) {
    WriteTinySafetensors(repository_.path(), {.architecture = kLlama.architecture, .layers = 1, .parts = 2});
    WriteFile(repository_ / "tokenizer.json", std::to_string(version));
    for (const auto& file : fs::directory_iterator(repository_.path()))
      fs::last_write_time(file, fs::file_time_type(std::chrono::hours(version)));
  };
  const std::string url = hub_.plain_url();
  for (const std::string_view earlier : {"pinned", "pinned without marks", "the tokenizer", "a shard"}) {
    SCOPED_TRACE(earlier);
    fs::remove_all(home_ / "caravan");
    upload(1);
    const fs::path cache = earlier == "the tokenizer" ? Must(FetchTokenizer(url)).path
                           : earlier == "a shard"     ? Must(FetchModel(url, Quietly)).parent_path()
                                                      : Must(PinModel(url)).tokenizer_source().path;
    if (earlier == "pinned without marks") fs::remove_all(cache / ".versions-v1");
    if (earlier == "a shard") fs::remove(Must(Checkpoint::Open(cache)).files()[1].path);
    upload(2);
    EXPECT_THAT(FetchModel(url, Quietly), FailsWith("to move to the new one, delete"));
    fs::remove_all(cache);
    EXPECT_EQ(ReadFile(Must(FetchModel(url, Quietly)).parent_path() / "tokenizer.json"), "2");
  }

  // Side files that have not changed are no obstacle.
  fs::remove_all(home_ / "caravan");
  const fs::path shard = repository_ / Must(PinModel(url)).files()[1].name;
  fs::last_write_time(shard, fs::file_time_type(std::chrono::hours(3)));
  EXPECT_OK(FetchModel(url, Quietly));
}

TEST_F(Download, FromAPlainServerFindsAFileThatWasMissing) {
  WriteTinySafetensors(repository_.path(), {.architecture = kLlama.architecture, .layers = 1});
  fs::rename(repository_ / "config.json", repository_ / "withheld");
  EXPECT_THAT(FetchModel(hub_.plain_url(), Quietly), FailsWith("config.json"));
  fs::rename(repository_ / "withheld", repository_ / "config.json");
  EXPECT_OK(FetchModel(hub_.plain_url(), Quietly));
  WriteFile(repository_ / "tokenizer.json", "{}");
  EXPECT_EQ(ReadFile(Must(FetchModel(hub_.plain_url(), Quietly)).parent_path() / "tokenizer.json"), "{}");
}

TEST_F(Download, ShowsNoPasswordOrSignature) {
  const std::string site = "http://user:secret@" + hub_.plain_url().substr(7);
  for (const std::string& url : {site + "absent.gguf?secret", site + "..?secret", "ftp" + site.substr(4) + "?secret"}) {
    const Status status = FetchModel(url, Quietly).status();
    EXPECT_THAT(std::string(Message(status)), testing::HasSubstr("://127.0.0.1:"));
    EXPECT_THAT(std::string(Message(status)), Not(testing::HasSubstr("secret")));
  }
  EXPECT_EQ(Redacted("https://a:b@c@host/d@e?f"), "https://host/d@e");
  EXPECT_EQ(Redacted("hf://owner@main"), "hf://owner@main");

  // At the top of a site, the cache's folder is named after the host.
  setenv("HF_HUB_OFFLINE", "1", 1);
  const std::string top = site.substr(0, site.find("files/"));
  const fs::path folder = home_ / "caravan/v1/url" / ShortHash(top) / EscapeSegment(top.substr(7, top.size() - 8));
  fs::create_directories(folder);
  WriteTinyModel(folder, kLlama);
  EXPECT_THAT(Must(FetchModel(top + "tiny.gguf", Quietly)).native(), Not(testing::HasSubstr("secret")));
}

TEST(PartialFile, ThatIsCutShortUnderALeaseHoldsNothing) {
  constexpr int64_t kPage = PartialFile::kPageBytes;
  const TempDir folder;
  const PartialFile file(folder / "file", {.size = 2 * kPage});
  ParallelJob job("the test", Quietly);
  PartialFile::Lease lease = Must(file.Take({0, 2 * kPage}, job));
  ASSERT_OK(lease.Write(0, std::string(kPage, 'a')));
  ASSERT_OK(lease.Commit({0, kPage}));
  fs::resize_file(lease.contents().path, 0);
  EXPECT_THAT(lease.Write(kPage, std::string(kPage, 'b')), FailsWith("try again"));
  EXPECT_TRUE(file.Inspect().downloaded.empty());
}

TEST_F(Download, OfAPlainFolderWorksOfflineAfterwards) {
  WriteTinySafetensors(repository_.path(), {.architecture = kLlama.architecture, .layers = 1});
  WriteFile(repository_ / "tokenizer.json", "{}");
  const fs::path path = Must(FetchModel(hub_.plain_url(), Quietly));
  EXPECT_OK(Checkpoint::Open(path));
  hub_.TakeTraffic();
  EXPECT_EQ(Must(FetchModel(hub_.plain_url())), path);
  EXPECT_EQ(hub_.TakeTraffic().requests, 0);
}

TEST_F(Download, FromAWrongAddressSaysWhatIsWrong) {
  Publish();
  for (const char* address :
       {"hf://owner", "hf://../tiny", "hf://owner/tiny/../x", "hf://owner/tiny@..", "hf://a?b/c"}) {
    EXPECT_THAT(FetchModel(address), FailsWith("is not of the form hf://OWNER/REPO")) << address;
  }
  EXPECT_THAT(FetchModel("hf://owner/tiny@v9"), FailsWith("status 404; check the name and the revision"));
  EXPECT_THAT(FetchModel("hf://owner/tiny/other.gguf"), FailsWith("has no other.gguf"));
  EXPECT_THAT(FetchModel("s3://bucket/tiny.gguf"), FailsWith("starts with hf:// or https://"));
  EXPECT_THAT(FetchModel("owner/tiny"), FailsWith("write hf://owner/tiny"));
  hub_.Set({.extra_listing = R"({"rfilename": "../outside.gguf"})"});
  EXPECT_THAT(FetchModel(kModel), FailsWith("outside the repository"));
}

}  // namespace
}  // namespace caravan::test
