// Fetching, staging and loading one worker's share.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <fstream>
#include <future>
#include <random>

#include "base/system/paging.h"
#include "model/remote/disk_reservation.h"
#include "model/remote/share_transfer.h"
#include "model/remote/write_times.h"
#include "model/weights.h"
#include "tests/model/hub_test.h"
#include "worker/store/host_weights.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace worker;

namespace fs = std::filesystem;

const StageSpec kFirstHalf{.layers = {0, 2}}, kSecondHalf{.layers = {2, 4}}, kAll{.layers = {0, 4}};

// An upper bound on what is read of a file for its header, with read-ahead, and its fingerprint's samples.
constexpr int64_t kHeaderReadBytes = 120 << 10;

int64_t ShareBytes(const Checkpoint& checkpoint, const StageSpec& spec) {
  int64_t bytes = 0;
  for (const RangeSet& ranges : Must(RangesOfShare(checkpoint, spec))) bytes += ranges.bytes();
  return bytes;
}

// The values of all the weights that the stage computes with.
std::string LoadedBytes(const HostWeights& host, const StageSpec& spec) {
  std::string bytes;
  for (const Weight* weight : StageWeights(host.model(), spec.layers)) {
    if (weight->empty()) continue;
    const Matrix matrix = host.View(*weight);
    bytes.append(reinterpret_cast<const char*>(matrix.values), matrix.rows * matrix.RowBytes());
  }
  return bytes;
}

std::string LoadedBytes(const Checkpoint& checkpoint, const StageSpec& spec) {
  return LoadedBytes(*Must(HostWeights::Load(checkpoint, spec, {})), spec);
}

class OwnShare : public HubTest {
 protected:
  // Pins the model as the coordinator would, with a cache of its own.
  void Pin(const std::string& model = kModel) {
    original_ = Must(Checkpoint::Open(repository_.path()));
    const TempDir elsewhere;
    setenv("HF_HOME", elsewhere.path().c_str(), 1);
    const Checkpoint pinned = Must(PinModel(model));
    setenv("HF_HOME", home_.path().c_str(), 1);
    EXPECT_EQ(pinned.fingerprint(), original_->fingerprint());
    address_ = pinned.address();
    pinned_bytes_ = Sent();
  }

  StatusOr<Checkpoint> Open(const StageSpec& spec, const ProgressCallback& progress = {}) const {
    return OpenShare(address_, original_->fingerprint(), spec, {}, progress);
  }

  void ExpectLoads(const StageSpec& spec) const {
    EXPECT_TRUE(LoadedBytes(Must(Open(spec)), spec) == LoadedBytes(*original_, spec));
  }

  int64_t Sent() { return hub_.TakeTraffic().file_bytes; }
  int64_t HeaderReadBytes() const { return kHeaderReadBytes * std::ssize(original_->files()); }

  std::optional<Checkpoint> original_;
  std::string address_;
  int64_t pinned_bytes_ = 0;
};

TEST(RangeSet, AgreesWithAListOfBits) {
  std::mt19937 random(1);
  const auto draw = [&](uint64_t& bits) {
    std::vector<ByteRange> ranges(random() % 5);
    for (ByteRange& range : ranges) {
      range.begin = static_cast<int64_t>(random() % 50);
      range.end = range.begin + static_cast<int64_t>(random() % 12);
      bits |= (uint64_t{1} << range.end) - (uint64_t{1} << range.begin);
    }
    return RangeSet(ranges);
  };
  for (int round = 0; round < 2000; ++round) {
    uint64_t a_bits = 0, b_bits = 0;
    const RangeSet a = draw(a_bits), b = draw(b_bits), both = a.With(b), rest = a.Without(b);
    ASSERT_EQ(both.bytes(), std::popcount(a_bits | b_bits));
    for (int i = 0; i < 60; ++i) {
      ASSERT_EQ(rest.Covers({i, i + 1}), ((a_bits & ~b_bits) >> i & 1) == 1);
      ASSERT_EQ(both.Covers({i, i + 3}), ((a_bits | b_bits) >> i & 7) == 7);
    }
  }
}

TEST_F(OwnShare, IsAllThatIsFetchedOfEachContainer) {
  for (const bool safetensors : {false, true}) {
    for (const int parts : {1, 3}) {
      SCOPED_TRACE(fmt::format("safetensors {}, {} parts", safetensors, parts));
      for (const TempDir* folder : {&home_, &repository_}) fs::remove_all(folder->path());
      fs::create_directory(repository_.path());
      (safetensors ? WriteTinySafetensors : WriteTinyModel)(repository_.path(), {.experts = 4, .parts = parts});
      Pin();
      EXPECT_LT(pinned_bytes_, HeaderReadBytes());
      ExpectLoads(kSecondHalf);
      EXPECT_LT(Sent(), ShareBytes(*original_, kSecondHalf) + HeaderReadBytes());
    }
  }
}

TEST_F(OwnShare, OfAGroupMemberLeavesOutTheOthersExperts) {
  Publish({.experts = 16});
  Pin();
  const StageSpec member{.layers = {1, 4}, .share = {.member = 1, .parts = {1, 1}}};
  ExpectLoads(member);
  const WeightCost whole = StageCost(original_->model(), member.layers);
  EXPECT_LT(Sent(), whole.bytes - whole.expert_bytes / 2);
}

TEST_F(OwnShare, StaysAtTheCoordinatorsCommit) {
  Publish({});
  Pin();
  EXPECT_EQ(address_, "hf://owner/tiny@" + std::string(40, 'a') + "/tiny.gguf");
  EXPECT_THAT(OpenShare(address_, 1, {.layers = {0, 9}}), FailsWith("differs from the coordinator's checkpoint"));
  EXPECT_LT(Sent(), HeaderReadBytes());
}

TEST_F(OwnShare, StartsOfflineAndALaterPlanFetchesWhatIsNew) {
  Publish({.parts = 2});
  Pin();
  ExpectLoads(kFirstHalf);
  EXPECT_OK(PinModel(kModel));
  hub_.TakeTraffic();

  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(Must(PinModel(kModel)).address(), address_);
  EXPECT_OK(OpenHeaders(kModel));
  ExpectLoads(kFirstHalf);
  const StageSpec more{.layers = {0, 3}};
  EXPECT_THAT(Open(more), FailsWith("caravan pull --send FILE"));

  unsetenv("HF_HUB_OFFLINE");
  ExpectLoads(more);
  EXPECT_LT(Sent(), ShareBytes(*original_, {.layers = {2, 3}}) + kHeaderReadBytes);
}

TEST_F(OwnShare, IsNeverMistakenForTheWholeCheckpoint) {
  const std::string file = Publish({});
  Pin();
  const Checkpoint half = Must(Open(kFirstHalf));
  EXPECT_THAT(HostWeights::Load(half, kAll, {}), FailsWith("have not been downloaded"));
  EXPECT_THAT(Checkpoint::Open(half.files()[0].path), FailsWith("not a GGUF file"));
  EXPECT_THAT(Checkpoint::Open(home_ / "caravan/v1/hub/owner/tiny"), FailsWith("holds no checkpoint"));
  EXPECT_THAT(CachedNames(), testing::Each(testing::Not(testing::EndsWith(".gguf"))));

  const int64_t earlier = Sent();
  EXPECT_TRUE(Fetch() == file);
  EXPECT_LE(earlier + Sent(), std::ssize(file));
}

TEST_F(OwnShare, ComesFromAWholeDownloadWithoutTheNetwork) {
  Publish({});
  Pin();
  const fs::path whole = Must(FetchModel(kModel, Quietly));
  hub_.TakeTraffic();
  EXPECT_EQ(Must(PinModel(kModel)).fingerprint(), original_->fingerprint());
  EXPECT_EQ(Must(Open(kSecondHalf)).files()[0].mtime_path, whole);
  EXPECT_EQ(hub_.TakeTraffic().requests, 0);
}

TEST_F(OwnShare, KeepsItsModificationTimeWhenMoreArrives) {
  Publish({});
  Pin();
  const fs::file_time_type long_ago;
  fs::last_write_time(Must(Open(kFirstHalf)).files()[0].mtime_path, long_ago);
  EXPECT_TRUE(fs::last_write_time(Must(Open(kAll)).files()[0].mtime_path) == long_ago);
}

TEST_F(OwnShare, OfWorkersOnOneNodeIsFetchedOnce) {
  const auto size = std::ssize(Publish({.mixed_formats = false}));
  Pin();
  std::vector<std::future<void>> workers;
  for (const StageSpec& spec : {kAll, kFirstHalf, kSecondHalf, kAll}) {
    workers.push_back(std::async(std::launch::async, [this, spec] { ExpectLoads(spec); }));
  }
  workers.clear();
  EXPECT_EQ(Sent(), size);
}

TEST_F(OwnShare, TrustsNothingThatACrashLeftUnrecorded) {
  Publish({});
  Pin();
  const CheckpointFile file = Must(Open(kFirstHalf)).files()[0];
  const RangeSet unrecorded = RangeSet({{0, file.size}}).Without(*file.held);
  for (const ByteRange& range : unrecorded.ranges()) {
    ASSERT_OK(Must(File::OpenToWrite(file.path)).WriteAt(range.begin, std::string(range.bytes(), 'x')));
  }
  Sent();
  ExpectLoads(kAll);
  EXPECT_EQ(Sent(), unrecorded.bytes());
}

TEST_F(OwnShare, WhoseCacheWasDamagedIsFetchedAgain) {
  Publish({});
  Pin();
  const auto cached = [&] { return Must(Open(kSecondHalf)).files()[0].path; };
  fs::resize_file(cached(), 100'000);
  ExpectLoads(kSecondHalf);
  fs::remove(cached());
  ExpectLoads(kSecondHalf);
  fs::resize_file(cached().parent_path() / "record.json", 30);
  ExpectLoads(kSecondHalf);
}

TEST_F(OwnShare, ThatCompletesAFileIsCheckedAgainstItsChecksum) {
  Publish({});
  Pin();
  ExpectLoads(kFirstHalf);
  const std::string good = ReadFile(repository_ / "tiny.gguf");
  Publish({.seed = 2});
  EXPECT_THAT(Open(kSecondHalf), FailsWith("tiny.gguf: the download does not match its checksum"));
  WriteFile(repository_ / "tiny.gguf", good);
  ExpectLoads(kAll);
}

TEST_F(OwnShare, FromAServerThatIgnoresRangesIsTheWholeFile) {
  Publish({});
  hub_.Set({.ranges = false});
  Pin();
  ExpectLoads(kFirstHalf);
  hub_.TakeTraffic();
  ExpectLoads(kSecondHalf);
  EXPECT_EQ(hub_.TakeTraffic().requests, 0);
}

TEST_F(OwnShare, FromAPlainServerStartsOfflineAndNoticesAChange) {
  WriteTinySafetensors(repository_.path(), {.experts = 4});
  Pin(hub_.plain_url());
  ExpectLoads(kFirstHalf);
  hub_.TakeTraffic();
  ExpectLoads(kFirstHalf);
  EXPECT_OK(PinModel(hub_.plain_url()));
  EXPECT_EQ(hub_.TakeTraffic().requests, 0);
  WriteTinySafetensors(repository_.path(), {.seed = 2, .experts = 4});
  EXPECT_THAT(Open(kSecondHalf), FailsWith("has changed since its download began; to move to the new file, delete"));
}

TEST(DiskReservation, CountsWhatOtherWorkersHaveYetToWrite) {
  const TempDir folder;
  const auto large = static_cast<int64_t>(fs::space(folder.path()).available / 4 * 3);
  std::optional<DiskReservation> first(std::in_place);
  ASSERT_OK(first->Reserve(folder / "claims", "a", large));
  EXPECT_OK(DiskReservation().Reserve(folder / "claims", "a", large));
  EXPECT_THAT(DiskReservation().Reserve(folder / "claims", "b", large), FailsWith("for other workers"));
  ASSERT_OK(first->Reduce(large - 1));
  EXPECT_OK(DiskReservation().Reserve(folder / "claims", "b", large));
  first.reset();
  EXPECT_OK(DiskReservation().Reserve(folder / "claims", "c", large));
}

TEST_F(OwnShare, NeedsTheTokenOnlyOnItsHub) {
  WriteFile(home_ / "token", "\uFEFFsecret\r\n");
  EXPECT_THAT(Must(HubVariables(kModel)), testing::ElementsAre("HF_TOKEN=secret", "HF_ENDPOINT=" + hub_.endpoint()));
  EXPECT_THAT(Must(HubVariables(hub_.plain_url() + "tiny.gguf")), testing::IsEmpty());
  EXPECT_THAT(Must(HubVariables("/models/tiny.gguf")), testing::IsEmpty());
}

TEST_F(OwnShare, KeepsANodesOwnTokenFromTheCoordinatorsMirror) {
  Publish({});
  ASSERT_THAT(Must(HubVariables(kModel)), testing::ElementsAre("HF_TOKEN= ", "HF_ENDPOINT=" + hub_.endpoint()));
  // This hub refuses a request that has a token.
  WriteFile(home_ / "token", "for-another-hub");
  EXPECT_THAT(OpenHeaders(kModel), FailsWith("status 401"));
  setenv("HF_TOKEN", " ", 1);
  EXPECT_OK(OpenHeaders(kModel));
}

class Staging : public OwnShare {
 protected:
  // Uses the checkpoint at `path`, but gives the node a path that does not exist.
  void UseLocalCheckpoint(const fs::path& path) {
    original_ = Must(Checkpoint::Open(path));
    address_ = home_ / "absent" / path.filename();
  }

  // The sender goes away after `max_bytes`.
  Status SendShare(const Checkpoint& checkpoint, const StageSpec& spec, int64_t max_bytes = INT64_MAX) {
    const ShareSender sender = Must(ShareSender::Of(checkpoint, {.specs = {spec}, .model = address_}));
    int down[2], up[2];
    CARAVAN_CHECK(pipe(down) == 0 && pipe(up) == 0);
    std::signal(SIGPIPE, SIG_IGN);
    using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
    const auto open = [](int descriptor, const char* mode) { return Stream(fdopen(descriptor, mode), std::fclose); };
    std::future<Status> node =
        std::async(std::launch::async, [&] { return ReceiveShare(open(down[0], "r").get(), open(up[1], "w").get()); });
    Stream to_node = open(down[1], "w"), from_node = open(up[0], "r");
    sent_bytes_ = 0;
    const auto write = [&](std::string_view bytes) {
      if (sent_bytes_ > max_bytes) return absl::CancelledError("");
      sent_bytes_ += static_cast<int64_t>(std::fwrite(bytes.data(), 1, bytes.size(), to_node.get()));
      std::fflush(to_node.get());
      return OkStatus();
    };
    Status status = write(sender.request());
    for (char line[100]; status.ok() && std::fgets(line, sizeof line, from_node.get()) != nullptr;) {
      status = sender.HandleLine(line, write, Quietly);
    }
    to_node.reset();
    status.Update(node.get());
    return status;
  }

  int64_t sent_bytes_ = 0;
};

TEST_F(Staging, SendsALocalCheckpointsShareOnce) {
  for (const auto write : {WriteTinyModel, WriteTinySafetensors}) {
    const TempDir folder;
    UseLocalCheckpoint(write(folder.path(), {.experts = 4, .parts = 2}));
    EXPECT_THAT(Open(kSecondHalf), FailsWith("`caravan pull FILE` puts each node's share on it"));
    ASSERT_OK(SendShare(*original_, kSecondHalf));
    EXPECT_LT(sent_bytes_, ShareBytes(*original_, kSecondHalf) + HeaderReadBytes());
    ExpectLoads(kSecondHalf);
    EXPECT_THAT(Open(kAll), FailsWith("staged the shares of another plan"));
    ASSERT_OK(SendShare(*original_, kAll));
    EXPECT_LT(sent_bytes_, ShareBytes(*original_, kFirstHalf) + kHeaderReadBytes);
    ExpectLoads(kAll);
  }
}

TEST_F(Staging, Resumes) {
  UseLocalCheckpoint(WriteTinyModel(repository_.path(), {.mixed_formats = false}));
  const int64_t size = original_->files()[0].size;
  EXPECT_FALSE(SendShare(*original_, kAll, size / 2).ok());
  EXPECT_FALSE(Open(kAll).ok());
  ASSERT_OK(SendShare(*original_, kAll));
  EXPECT_LT(sent_bytes_, size / 2 + kHeaderReadBytes);
  ExpectLoads(kAll);
}

TEST_F(Staging, ReplacesAFileThatChangedWhereTheFingerprintDoesNotLook) {
  const fs::path path = WriteTinyModel(repository_.path());
  UseLocalCheckpoint(path);
  ASSERT_OK(SendShare(*original_, kAll));
  const auto start = [&] {
    return OpenShare(address_, original_->fingerprint(), kAll, WithWriteTimes(*original_, {}));
  };
  EXPECT_OK(start());
  std::string bytes = ReadFile(path);
  bytes[original_->model().layers[2].mixer_norm.gain.values.offset] ^= 1;
  WriteFile(path, bytes);
  fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(1));
  ASSERT_EQ(Must(Checkpoint::Open(path)).fingerprint(), original_->fingerprint());
  EXPECT_THAT(start(), FailsWith("tiny.gguf has been written since this node was sent its share; run `caravan pull"));
  EXPECT_OK(OpenShare(path.native(), original_->fingerprint(), kAll, WithWriteTimes(*original_, {})));
  ASSERT_OK(SendShare(*original_, kAll));
  EXPECT_OK(start());
  ExpectLoads(kAll);
}

TEST_F(Staging, SendsNothingToANodeThatHasTheCheckpoint) {
  UseLocalCheckpoint(WriteTinyModel(repository_.path()));
  address_ = original_->address();
  ASSERT_OK(SendShare(*original_, kAll));
  EXPECT_THAT(CachedNames(), testing::IsEmpty());
}

TEST_F(Staging, HasANodeDownloadARemoteShareOrSendsIt) {
  Publish({});
  Pin();
  ASSERT_OK(SendShare(Must(PinModel(kModel)), kFirstHalf));
  EXPECT_LT(sent_bytes_, 4096);
  setenv("HF_HUB_OFFLINE", "1", 1);
  ExpectLoads(kFirstHalf);
  ASSERT_OK(SendShare(*original_, kSecondHalf));
  ExpectLoads(kSecondHalf);

  address_ = home_ / "absent.gguf";
  EXPECT_THAT(SendShare(Must(PinModel(kModel)), kFirstHalf),
              FailsWith("absent.gguf is not a copy of the cluster's model"));
}

TEST(HostWeights, ThatAreReadEqualTheMappedAndOutliveTheirFile) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path(), {.parts = 2})));
  StageSpec spec{.layers = {1, 4}, .share = {.member = 1, .parts = {1, 1}}};
  const std::string mapped = LoadedBytes(checkpoint, spec);
  spec.read_weights = true;
  const std::unique_ptr<HostWeights> host = Must(HostWeights::Load(checkpoint, spec, {}));
  for (const CheckpointFile& file : checkpoint.files()) fs::resize_file(file.path, 0);
  EXPECT_TRUE(LoadedBytes(*host, spec) == mapped);
}

TEST(HostWeights, ThatAreReadHaveTheScalesOfTheirOwnRows) {
  SKIP_WITHOUT_REFERENCE_DATA();
  for (const char* name : {"fixtures/kimi-k2-tiny-int4", "fixtures/k2-horizon-tiny-mxfp8"}) {
    const Checkpoint checkpoint = Must(Checkpoint::Open(ReferencePath(name)));
    const auto last_rows = [&](bool read) {
      const StageSpec spec{.layers = {0, checkpoint.model().LayerCount()},
                           .read_weights = read,
                           .share = {.member = 1, .parts = {1, 1}}};
      const std::unique_ptr<HostWeights> host = Must(HostWeights::Load(checkpoint, spec, {}));
      std::vector<std::vector<float>> rows;
      for (const Weight* weight : StageWeights(host->model(), spec.layers)) {
        if (!weight->empty()) DecodeRow(host->View(*weight), weight->rows - 1, rows.emplace_back(weight->cols));
      }
      return rows;
    };
    EXPECT_TRUE(last_rows(true) == last_rows(false)) << name;
  }
}

int64_t KernelsLockedBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmLck:") status >> kibibytes;
  }
  return kibibytes << 10;
}

TEST(HostWeights, AreLockedButForThoseOfAnExpertCache) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path())));
  if (rlimit limit{};
      getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_max < rlim_t(checkpoint.files()[0].size + 65536)) {
    GTEST_SKIP() << "may not lock that much memory";
  }
  const WeightCost cost = StageCost(checkpoint.model(), kAll.layers);
  for (const bool read : {false, true}) {
    for (const int64_t cache_bytes : {0, 1 << 20}) {
      const auto host = Must(HostWeights::Load(
          checkpoint, {.layers = kAll.layers, .read_weights = read, .expert_cache_bytes = cache_bytes}, {}));
      EXPECT_EQ(LockedBytes(), cost.bytes - (cache_bytes > 0 ? cost.expert_bytes : 0));
      EXPECT_GE(KernelsLockedBytes(), LockedBytes());
    }
  }
  EXPECT_EQ(LockedBytes() + KernelsLockedBytes(), 0);
}

TEST(HostWeightsDeathTest, LoadUnlockedWhereLockingIsForbidden) {
  const TempDir folder;
  const Checkpoint checkpoint = Must(Checkpoint::Open(WriteTinyModel(folder.path())));
  const auto load_unprivileged = [&] {
    const rlimit none{};
    setrlimit(RLIMIT_MEMLOCK, &none);
    // Root's capabilities would let it exceed the limit.
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct no_capabilities[2] = {};
    syscall(SYS_capset, &header, no_capabilities);
    const auto host = HostWeights::Load(checkpoint, kAll, {});
    _exit(host.ok() && LockedBytes() == 0 ? 0 : 1);
  };
  EXPECT_EXIT(load_unprivileged(), testing::ExitedWithCode(0), "^$");
}

TEST(HostWeightsDeathTest, ThatAreLockedStillNameAFileThatShrinks) {
  const TempDir folder;
  const fs::path path = WriteTinyModel(folder.path());
  const Checkpoint checkpoint = Must(Checkpoint::Open(path));
  const auto serve = [&] {
    const std::unique_ptr<HostWeights> host = Must(HostWeights::Load(checkpoint, kAll, {}));
    fs::resize_file(path, 100'000);
    LoadedBytes(*host, kAll);
  };
  EXPECT_EXIT(serve(), testing::ExitedWithCode(1), "tiny.gguf can no longer be read");
}

}  // namespace
}  // namespace caravan::test
