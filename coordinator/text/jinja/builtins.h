// Jinja's operators, methods, filters and tests.
#pragma once

#include <string_view>

#include "coordinator/text/jinja/value.h"

namespace caravan::text::jinja {

// operators.cc
Value ApplyOperator(std::string_view name, const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);
Value GetAttribute(const Value& subject, std::string_view name);  // `name` must outlive the result
Value GetItem(const Value& subject, const Value& key);
Value GetSlice(const Value& subject, const Value& start, const Value& stop, const Value& step);
Value ParseNumber(std::string_view text);  // undefined if the text is not a number
List Range(int64_t start, int64_t stop, int64_t step);

// methods.cc
using Method = Value (*)(const Value& subject, const Arguments& arguments);
Method FindMethod(const Value& subject, std::string_view name);  // null if there is none
Value EscapeHtml(const Value& value);                            // returns Markup, and leaves Markup as it is
Value Join(const List& elements, const MarkedText& separator);

// filters.cc
Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments);

// predicates.cc
bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments);

}  // namespace caravan::text::jinja
