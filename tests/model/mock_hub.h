// A mock Hugging Face hub with one repository. Its files are served after a redirect to a second port, as a CDN would
// serve them. GET /traffic returns, as JSON, how many bytes of files were sent to each client address.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/files/mapped_file.h"
#include "base/mutex.h"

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
    std::string wait_header;    // if not empty, they get a 429 with this header instead
    int expired_links = 0;      // this many redirects lead to an address that answers 403
    std::string extra_listing;  // the JSON of one more file
  };

  struct Traffic {
    int requests = 0;
    int64_t file_bytes = 0;
    std::map<std::string, int64_t> client_bytes;
    bool token_leaked = false;  // the second port was sent the token
  };

  // Serves the files of `root`, as they are at each request.
  explicit MockHub(std::filesystem::path root, std::string host = "127.0.0.1");
  ~MockHub();

  std::string endpoint() const { return Url(hub_); }
  std::string plain_url() const { return Url(content_) + "/files/"; }  // serves `root` as a plain server

  void Set(const Behaviour& behaviour);
  Traffic TakeTraffic();  // since the last call

 private:
  struct Reply {
    std::string text;
    MappedFile file;
    std::string_view body;  // a part of `file`, sent after `text`
  };

  std::string Url(int listener) const;
  void Serve(int listener);
  Reply Answer(const std::string& request, bool is_hub) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string HubReply(const std::string& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string Listing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Reply FileReply(const std::string& name, const std::string& request) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::filesystem::path root_;
  std::string host_;
  Mutex mutex_;
  Behaviour behaviour_ ABSL_GUARDED_BY(mutex_);
  Traffic traffic_ ABSL_GUARDED_BY(mutex_);
  int hub_, content_;
  std::vector<std::jthread> threads_;
};

std::string Sha256Of(std::string_view bytes);

}  // namespace caravan::test
