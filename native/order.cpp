#include "order.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace recmill {

// A Feistel network permutes the smallest power of two that holds `size`; a value that lands
// outside goes through it again until it is inside.
void permute(std::span<const int64_t> positions, uint64_t size, uint64_t key, int64_t* out) {
  if (positions.empty()) return;
  for (size_t i = 0; i < positions.size(); ++i) {
    out[i] = positions[i];
    if (static_cast<uint64_t>(out[i]) >= size)
      throw std::out_of_range("position outside the permutation");
  }
  if (size > INT64_MAX) throw std::out_of_range("too large a permutation");
  // Narrow halves mix slowly, so small sizes get a wider domain and more rounds.
  const int bits = std::max(static_cast<int>(std::bit_width(size - 1)), 6);
  const uint64_t round_pairs = bits < 14 ? 8 : 3;
  const int low_bits = bits / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;

  std::vector<size_t> pending(positions.size());
  std::iota(pending.begin(), pending.end(), size_t{0});
  while (!pending.empty()) {
    // Rounds are the outer loop, so that the multiplications of many positions overlap.
    for (uint64_t pair = 0; pair < round_pairs; ++pair) {
      const uint64_t first = derive_key(key, 2 * pair), second = derive_key(key, 2 * pair + 1);
      for (size_t i : pending) {
        const auto value = static_cast<uint64_t>(out[i]);
        const uint64_t high =
            ((value >> low_bits) + scramble((value & low_mask) ^ first)) & high_mask;
        const uint64_t low = (value + scramble(high ^ second)) & low_mask;
        out[i] = static_cast<int64_t>(high << low_bits | low);
      }
    }
    size_t outside = 0;
    for (size_t i : pending) {
      pending[outside] = i;
      outside += static_cast<uint64_t>(out[i]) >= size;
    }
    pending.resize(outside);
  }
}

}  // namespace recmill
