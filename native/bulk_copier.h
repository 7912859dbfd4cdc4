// Filling a column that is too large for a core's own cache.
#pragma once

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "bytes.h"

namespace recmill {

// An ordinary store first fetches the line that it overwrites, and then pushes records that are
// still to be decoded out of the cache. So long pieces of a large column go straight to memory.
// Arm's cores do that by themselves.
class BulkCopier {
 public:
  explicit BulkCopier(size_t column_size) : is_large_(column_size >= kLargeColumn) {}
  BulkCopier(const BulkCopier&) = delete;

#if defined(__x86_64__)
  ~BulkCopier() {
    if (is_large_) _mm_sfence();  // or another core might see old bytes
  }

  void copy(uint8_t* to, Bytes from) const {
    if (is_large_ && from.size() >= kLongPiece) {
      const size_t head = -reinterpret_cast<uintptr_t>(to) % kLine;
      to = copy_bytes(to, from.first(head));
      for (from = from.subspan(head); from.size() >= kLine; from = from.subspan(kLine)) {
        for (size_t at = 0; at < kLine; at += sizeof(__m128i), to += sizeof(__m128i))
          _mm_stream_si128(reinterpret_cast<__m128i*>(to), load<__m128i>(from.data() + at));
      }
    }
    copy_bytes(to, from);
  }
#else
  void copy(uint8_t* to, Bytes from) const { copy_bytes(to, from); }
#endif

 private:
  static constexpr size_t kLargeColumn = 2 << 20, kLongPiece = 512, kLine = 64;
  [[maybe_unused]] const bool is_large_;
};

}  // namespace recmill
