#include "coordinator/text/python_format.h"

#include <fmt/core.h>

#include <map>

#include "coordinator/text/json.h"

namespace caravan::text {
namespace {

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void Write(const Json& value) {
    if (value.is_number_float()) {
      text_ += PythonFloat(value.get<double>());
    } else if (value.is_primitive() || value.empty()) {
      text_ += value.dump(-1, ' ', style_.ascii, Json::error_handler_t::replace);
    } else {
      WriteContainer(value);
    }
  }

  std::string Take() { return std::move(text_); }

 private:
  void WriteContainer(const Json& container) {
    text_ += container.is_array() ? '[' : '{';
    ++depth_;
    std::string_view separator;
    const auto write = [&](const std::string* key, const Json& value) {
      text_ += std::exchange(separator, style_.comma);
      BreakLine();
      if (key != nullptr) {
        Write(*key);
        text_ += style_.colon;
      }
      Write(value);
    };
    for (const Json& element : ElementsOf(container)) write(nullptr, element);
    if (style_.sort_keys) {
      std::map<std::string, const Json*> sorted;
      for (const auto& [key, value] : MembersOf(container)) sorted[key] = &value;
      for (const auto& [key, value] : sorted) write(&key, *value);
    } else {
      for (const auto& [key, value] : MembersOf(container)) write(&key, value);
    }
    --depth_;
    BreakLine();
    text_ += container.is_array() ? ']' : '}';
  }

  void BreakLine() {
    if (style_.indent) text_.append(1, '\n').append(depth_ * *style_.indent, ' ');
  }

  JsonStyle style_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string PythonJson(const Json& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.Write(value);
  return writer.Take();
}

std::string PythonFloat(double number) {
  const std::string shortest = fmt::format("{}", number);
  return shortest.find_first_of(".en") == std::string::npos ? shortest + ".0" : shortest;
}

std::string PythonQuoted(std::string_view text) {
  const bool only_apostrophes = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  const char quote = only_apostrophes ? '"' : '\'';
  std::string quoted(1, quote);
  for (const char byte : text) {
    if (byte == quote || byte == '\\') {
      quoted += {'\\', byte};
    } else if (byte == '\n' || byte == '\r' || byte == '\t') {
      quoted += byte == '\n' ? "\\n" : byte == '\r' ? "\\r" : "\\t";
    } else if (static_cast<unsigned char>(byte) < ' ' || byte == 0x7F) {
      quoted += fmt::format("\\x{:02x}", static_cast<int>(byte));
    } else {
      quoted += byte;
    }
  }
  return quoted + quote;
}

}  // namespace caravan::text
