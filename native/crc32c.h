// CRC32C, with the CPU's instructions where it has them.
#pragma once

#include <vector>

#include "bytes.h"

namespace recmill {

// Continues `crc`, the checksum of the bytes before these.
uint32_t crc32c(Bytes bytes, uint32_t crc = 0);

// crc32c(a + b) == crc32c_shift(crc32c(a), b.size()) ^ crc32c(b)
uint32_t crc32c_shift(uint32_t crc, uint64_t size);

// The implementations that this CPU can run, the default first; and a switch, for tests.
std::vector<std::string> crc32c_paths();
void use_crc32c_path(std::string_view name);

}  // namespace recmill
