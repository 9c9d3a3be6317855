// Text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace caravan::cli {

using Row = std::vector<std::string>;

// Formats one line for each row. The first `text_columns` columns are left-aligned, and the others, which hold numbers,
// are right-aligned.
std::string FormatTable(const std::vector<Row>& rows, size_t text_columns);

}  // namespace caravan::cli
