// A model hub with one repository. Its files are served after a redirect to a second port, as a content network would
// serve them. GET /traffic tells, as JSON, how many bytes of files each client's address has been sent.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/files/mapped_file.h"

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
    bool token_leaked = false;  // to the second port
  };

  // Serves the files of `root`, as they are at each request.
  explicit MockHub(std::filesystem::path root, std::string host = "127.0.0.1");
  ~MockHub();

  std::string endpoint() const { return Url(hub_); }
  std::string plain_url() const { return Url(content_) + "/files/"; }  // of `root`, without the hub

  void Set(const Behaviour& behaviour);
  Traffic TakeTraffic();  // since the last call

 private:
  struct Reply {
    std::string text;
    MappedFile file;
    std::string_view body;  // of `file`; follows `text`
  };

  std::string Url(int listener) const;
  void Serve(int listener);
  Reply Answer(const std::string& request, bool is_hub);
  std::string HubReply(const std::string& request);
  std::string Listing() const;
  Reply FileReply(const std::string& name, const std::string& request) const;

  std::filesystem::path root_;
  std::string host_;
  std::mutex mutex_;
  Behaviour behaviour_;
  Traffic traffic_;
  int hub_, content_;
  std::vector<std::jthread> threads_;
};

std::string Sha256Of(std::string_view bytes);

}  // namespace caravan::test
