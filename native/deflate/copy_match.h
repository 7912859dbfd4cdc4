// Copying a match, as quickly as its distance allows.
#pragma once

#include "deflate/format.h"

namespace recmill::deflate {

// May write up to 31 bytes too many.
inline void copy_match(uint8_t* to, size_t length, size_t distance) {
  const uint8_t* const end = to + length;
  if (distance >= 16) [[likely]] {
    do {
      std::memcpy(to, to - distance, 16);
      std::memcpy(to + 16, to + 16 - distance, 16);
    } while ((to += 32) < end);
  } else if (distance >= 8) {
    do {
      std::memcpy(to, to - distance, 8);
    } while ((to += 8) < end);
  } else {
    uint64_t pattern = low_bits(load<uint64_t>(to - distance), 8 * static_cast<unsigned>(distance));
    for (size_t filled = distance; filled < 8; filled *= 2) pattern |= pattern << (8 * filled);
    constexpr uint8_t kWholeRepeats[8] = {0, 8, 8, 6, 8, 5, 6, 7};
    do {
      store(to, pattern);
    } while ((to += kWholeRepeats[distance]) < end);
  }
}

}  // namespace recmill::deflate
