#include "model/tally.h"

#include <cstring>

namespace caravan::model {
namespace {

struct Heading {
  int64_t file, offset, first_column, count;
};

}  // namespace

void Tally::Add(std::span<const float> input) {
  CARAVAN_CHECK(input.size() == squares.size());
  ++count;
  for (size_t i = 0; i < input.size(); ++i) squares[i] += input[i] * input[i];
}

std::string Tally::Encode() const {
  const Heading heading{rows.file, rows.offset, first_column, count};
  std::string bytes(reinterpret_cast<const char*>(&heading), sizeof heading);
  return bytes.append(reinterpret_cast<const char*>(squares.data()), squares.size() * sizeof(float));
}

StatusOr<Tally> Tally::Decode(std::string_view bytes) {
  Heading heading{};
  if (bytes.size() <= sizeof heading || bytes.size() % sizeof(float) != 0) {
    return Invalid("a tally cannot be {} bytes long", bytes.size());
  }
  std::memcpy(&heading, bytes.data(), sizeof heading);
  bytes.remove_prefix(sizeof heading);
  Tally tally({static_cast<int>(heading.file), heading.offset}, static_cast<int>(heading.first_column),
              static_cast<int>(bytes.size() / sizeof(float)));
  tally.count = heading.count;
  std::memcpy(tally.squares.data(), bytes.data(), bytes.size());
  return tally;
}

}  // namespace caravan::model
