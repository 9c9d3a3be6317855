// Importance matrices, in llama.cpp's files.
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

// Writes the GGUF form into `file`, from its start.
Status WriteImatrix(const File& file, const Source& source, const Tallies& tallies, const Dataset& dataset);

// Says how many routed experts had no input, and in which layers. Empty if all had some.
std::string DescribeUnreached(const Source& source, const std::function<int(int tensor)>& unreached);

// A file in the GGUF form or the older one. Thread-safe. It is read a tensor at a time, since it can take gigabytes.
class Imatrix {
 public:
  // Checks all of it against `source`.
  static StatusOr<Imatrix> Open(const std::filesystem::path& path, const Source& source);

  StatusOr<InputSums> Read(int tensor) const;

  bool Has(int tensor) const { return entries_.contains(tensor); }
  int Unreached(int tensor) const { return Has(tensor) ? entries_.at(tensor).unreached : 0; }

  // Of all that it holds for the source.
  uint64_t hash() const { return hash_; }

  // Where one tensor's floats lie.
  struct Entry {
    Extent squares, counts;
    int windows = 0;  // in place of `counts` in the older form, whose sums are this many times the means
    int matrices = 1;
    int unreached = 0;
  };

 private:
  Status Adopt(const Source& source, const std::map<std::string, Entry>& listed);

  File file_;
  std::map<int, Entry> entries_;
  uint64_t hash_ = 0;
};

}  // namespace caravan::model::quantizer
