// The one exception that kernels throw for bad data. Python words the message.
#pragma once

#include <cstdint>
#include <string>

namespace recmill {

struct Fault {
  const char* problem;
  std::string key = {};
  int64_t expected = 0;
  int64_t found = 0;
  int64_t row = -1;
};

// Calls `body(row)` for each row, and tells any Fault which row it came from.
template <class Body>
void for_each_row(size_t rows, Body&& body) {
  size_t row = 0;
  try {
    for (; row < rows; ++row) body(row);
  } catch (Fault& fault) {
    fault.row = static_cast<int64_t>(row);
    throw;
  }
}

}  // namespace recmill
