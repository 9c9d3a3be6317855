// How a model marks its reasoning and its tool calls. These values are learned from its chat template, and drive both
// the grammar that constrains a reply and the parser that reads it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/reply/marker.h"

namespace caravan::text {

// There are no markers for a model that does not reason.
struct ReasoningSyntax {
  std::vector<Marker> openers;
  std::vector<Marker> closers;  // any of them closes any opener
  bool padded = false;          // newlines after a marker belong to it
  bool lone_closer = false;     // a reply that does not reason may begin with a closer
  bool ended_by_calls = false;  // the start of a call ends the reasoning even in a reply that may call no tool
};

// A reply's calls are written as follows. Whitespace may come between two markers, and any marker may be empty.
//
//   calls    = open_section call {separator call} [close_section]
//   call     = open_call NAME close_name arguments close_call
//   argument = open_key KEY (open_value | open_type TYPE open_typed_value) VALUE close_value
//
// In Qwen2.5, for example, open_call is `<tool_call> { "name": "`, close_name is `", "arguments":`, the arguments are
// one JSON object, and close_call is `} </tool_call>`.
struct CallSyntax {
  enum class Arguments {
    kJson,        // one JSON object
    kTags,        // an `argument` for each member, whose VALUE is a string without quotes, or else JSON
    kNestedTags,  // likewise, but arrays and objects hold further arguments, and close_value repeats the KEY
  };

  // A name such as Kimi K2's `functions.NAME:0`, which is also the call's id.
  struct NumberedName {
    std::string prefix;
    std::string before_number;
  };

  Marker open_section;
  Marker separator;
  Marker close_section;
  bool space_before = false;  // the template puts whitespace between content and calls, so that is not content
  bool parallel = true;       // a reply can have several calls

  std::vector<Marker> other_openings;  // what the model may write in place of Opening()

  Marker open_call;
  std::optional<NumberedName> numbered_name;
  Marker close_name;
  Marker close_call;

  Arguments arguments = Arguments::kJson;
  Marker open_key;
  Marker open_value;  // empty if every value states its type
  Marker open_type;   // empty if none does
  Marker open_typed_value;
  std::string string_type;        // the TYPE of a string
  std::string other_type;         // the TYPE of all other values; empty if each JSON type has its own
  Marker value_padding;           // whitespace before close_value that is not part of the value
  Marker close_value;             // with kNestedTags, the KEY and open_value follow it
  std::string item_key;           // with kNestedTags, the KEY of an array's items
  bool python_constants = false;  // a VALUE may be True, False or None

  // All that comes before the first call's name.
  Marker Opening() const;

  // Opening(), and then `other_openings`.
  std::vector<Marker> Openings() const;

  // Whether no tag announces the calls, as in Llama 3's plain JSON. Ordinary text could look the same, so it counts as
  // a call only at the start of the answer, and only if it names a tool.
  bool IsBare() const;

  // The markers at which content ends and the calls begin.
  std::vector<Marker> Triggers() const;

  // One line that shows a call, for people.
  std::string Describe(const Tokenizer& tokenizer) const;
};

}  // namespace caravan::text
