// Text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace caravan {

using Row = std::vector<std::string>;

// A line for each row. The first `text_columns` are aligned to the left, and the rest, as numbers are, to the right.
std::string FormatTable(const std::vector<Row>& rows, size_t text_columns);

}  // namespace caravan
