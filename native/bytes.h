// Views of bytes and unaligned little-endian access.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace recmill {

static_assert(std::endian::native == std::endian::little, "recmill needs a little-endian CPU");
static_assert(sizeof(size_t) == 8, "recmill needs a 64-bit CPU");

using Bytes = std::span<const uint8_t>;

template <class T>
inline T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
inline void store(uint8_t* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

// Unlike memcpy, defined for an empty view with a null pointer. Returns the end of the copy.
inline uint8_t* copy_bytes(uint8_t* to, Bytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
  return to + from.size();
}

// Asks for the first bytes to be brought into the cache.
inline void prefetch(Bytes bytes, size_t most) {
  const size_t size = std::min(bytes.size(), most);
  for (size_t at = 0; at < size; at += 64) __builtin_prefetch(bytes.data() + at);
}

// The same for one place, which need not lie in any buffer.
inline void prefetch_at(const uint8_t* start, size_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + offset));
}

inline Bytes as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string as_string(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

}  // namespace recmill
