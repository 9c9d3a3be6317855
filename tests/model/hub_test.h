// A mock hub with an empty repository, and an empty cache.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "model/source.h"
#include "tests/model/mock_hub.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/support/tiny_model.h"

namespace caravan::test {

inline constexpr TinyModel kLlama{.architecture = TinyModel::Architecture::kLlama, .layers = 2};
inline constexpr const char* kModel = MockHub::kModel;

inline bool Quietly(int64_t, int64_t) { return true; }
inline bool UntilHalf(int64_t done_bytes, int64_t total_bytes) { return done_bytes <= total_bytes / 2; }

class HubTest : public testing::Test {
 protected:
  HubTest() {
    for (const char* name : {"HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_OFFLINE"}) unsetenv(name);
    setenv("HF_HOME", home_.path().c_str(), 1);
    setenv("HF_ENDPOINT", (hub_.endpoint() + "/").c_str(), 1);
    setenv("no_proxy", "127.0.0.1", 1);
  }

  // Returns the file's contents.
  std::string Publish(const TinyModel& model = kLlama) { return ReadFile(WriteTinyModel(repository_.path(), model)); }

  static std::string Fetch(const std::string& model = kModel) {
    return ReadFile(Must(model::FetchModel(model, Quietly)));
  }

  std::vector<std::string> CachedNames() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(home_.path()))
      names.push_back(entry.path().filename());
    return names;
  }

  TempDir home_, repository_;
  MockHub hub_{repository_.path()};
};

}  // namespace caravan::test
