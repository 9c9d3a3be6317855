// A model hub on loopback, with one repository. Its files are served after a redirect to a second port, as a content
// network would serve them.
#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace caravan::test {

class MockHub {
 public:
  static constexpr const char* kModel = "hf://owner/tiny";

  struct Behaviour {
    std::string commit = std::string(40, 'a');
    std::string token;          // required, if not empty
    bool details = true;        // the listing has sizes and checksums
    bool ranges = true;         // otherwise the Range header is ignored
    bool corrupt = false;       // the last byte of each file is wrong
    int64_t drop_after = -1;    // each connection breaks after this much of a body
    int refusals = 0;           // this many requests get a 503
    std::string extra_listing;  // the JSON of one more file
  };

  struct Traffic {
    int requests = 0;
    int64_t file_bytes = 0;
    bool token_leaked = false;  // to the second port
  };

  // Serves the files of `root`, as they are at each request.
  explicit MockHub(std::filesystem::path root);
  ~MockHub();

  std::string endpoint() const { return Url(hub_); }
  std::string plain_url() const { return Url(content_) + "/files/"; }  // of `root`, without the hub

  void Set(const Behaviour& behaviour);
  Traffic TakeTraffic();  // since the last call

 private:
  static std::string Url(int listener);
  void Serve(int listener);
  std::string Answer(const std::string& request, bool is_hub);
  std::string Listing() const;
  std::string FileReply(const std::string& name, const std::string& request);

  std::filesystem::path root_;
  std::mutex mutex_;
  Behaviour behaviour_;
  Traffic traffic_;
  int hub_, content_;
  std::vector<std::jthread> threads_;
};

std::string Sha256Of(const std::string& bytes);

}  // namespace caravan::test
