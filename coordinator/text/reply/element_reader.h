// Turns arguments that are written as nested tags into JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/call_writer.h"

namespace caravan::text {

// Nested tags do not say whether `5` is a number or a string, or whether an empty element is a string or an array.
// This reader collects an argument's elements, and then chooses types under which the tool's schema is satisfied. An
// argument that can only be a string is passed on as it arrives. One reader serves one call.
class ElementReader {
 public:
  struct Element {
    std::string key;
    std::string text;
    std::vector<Element> children;
  };

  // `writer` must have begun the call. The arguments must outlive the reader.
  ElementReader(const grammar::Shapes& shapes, grammar::ShapeId parameters, const std::string& item_key,
                CallWriter& writer);

  void Open(std::string_view key, TextDelta& bytes);
  void AddText(std::string_view text, TextDelta& bytes);
  void Close(TextDelta& bytes);
  void EndCall(TextDelta& bytes);

  bool in_element() const { return depth_ > 0; }

 private:
  const grammar::Shapes& shapes_;
  grammar::ShapeId parameters_;
  const std::string& item_key_;
  CallWriter& writer_;
  bool independent_arguments_;  // no argument's type depends on another, so each is written when it ends
  std::vector<Element> open_;   // the call, and then the elements that are open
  int depth_ = 0;               // also counts elements that are too deep to keep
  bool streaming_ = false;
};

}  // namespace caravan::text
