// Reads and writes importance matrices in llama.cpp's file formats.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "base/files/file.h"
#include "model/quantize/input_sums.h"

namespace caravan::model::quantizer {

// The text that an importance matrix was gathered from.
struct Dataset {
  std::string name;
  int windows = 0;
  int window_tokens = 0;
};

// Overwrites `file` with the importance matrix in GGUF format.
Status WriteImatrix(const File& file, const Source& source, const MergedStats& stats, const Dataset& dataset);

// Returns a message that says how many routed experts had no input, and in which layers. It is empty if all had some.
std::string DescribeUnreached(const Source& source, const std::function<int(int tensor)>& unreached);

// An importance matrix file, in GGUF or the legacy format. It is read one tensor at a time, since it can take
// gigabytes. Thread-safe.
class Imatrix {
 public:
  // Checks the whole file against `source`.
  static StatusOr<Imatrix> Open(const std::filesystem::path& path, const Source& source);

  StatusOr<InputSums> Read(int tensor) const;

  bool Has(int tensor) const { return entries_.contains(tensor); }
  int Unreached(int tensor) const { return Has(tensor) ? entries_.at(tensor).unreached : 0; }

  // Returns a hash of all the file's values for the source's tensors.
  uint64_t hash() const { return hash_; }

  // The location of one tensor's floats in the file.
  struct Entry {
    Extent squares, counts;
    int windows = 0;  // replaces `counts` in the legacy format, whose sums are this many times the means
    int matrices = 1;
    int unreached = 0;
  };

 private:
  Status IndexEntries(const Source& source, const std::map<std::string, Entry>& listed);

  File file_;
  std::map<int, Entry> entries_;
  uint64_t hash_ = 0;
};

}  // namespace caravan::model::quantizer
