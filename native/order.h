// Orders and random keys as functions of position. Saved loader states depend on these numbers:
// they must never change.
#pragma once

#include "bytes.h"

namespace recmill {

// A bijection that spreads every input bit over the output (the finaliser of SplitMix64).
constexpr uint64_t scramble(uint64_t word) {
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
  word = (word ^ word >> 27) * 0x94D049BB133111EB;
  return word ^ word >> 31;
}

// The `index`th number of the stream that `key` names.
constexpr uint64_t derive_key(uint64_t key, uint64_t index) {
  return scramble(scramble(key ^ 0x6A09E667F3BCC908) + (index + 1) * 0x9E3779B97F4A7C15);
}

// Maps positions in [0, size) through the permutation that `key` names, with no table.
void permute(std::span<const int64_t> positions, uint64_t size, uint64_t key, int64_t* out);

}  // namespace recmill
