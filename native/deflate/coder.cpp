#include "deflate/coder.h"

#include <algorithm>
#include <vector>

#include "deflate/huffman.h"

namespace recmill::deflate {
namespace {

// Bytes, lengths and distances all become tokens of one form, so that counting and writing them
// takes no branch. The low half is the token's kind, and the high half a distance's extra bits.
constexpr uint32_t kFirstLength = 256;
constexpr uint32_t kFirstDistance = 512;
constexpr uint32_t kKinds = kFirstDistance + kDistanceSymbols;
constexpr size_t kBlockTokens = 48 << 10;
constexpr size_t kWidened = 8;  // bytes that become tokens at once
constexpr size_t kLongestHeader = 1024;

constexpr auto kLengthSymbols = [] {
  std::array<uint8_t, kLongestMatch + 1> symbols{};
  for (uint8_t symbol = 0; symbol < kLiteralSymbols - kEndOfBlock - 1; ++symbol) {
    for (int length = length_range(symbol).base; length <= kLongestMatch; ++length) {
      symbols[length] = symbol;
    }
  }
  return symbols;
}();

inline uint32_t distance_token(uint32_t distance) {
  const uint32_t offset = distance - 1;
  const auto extra_bits = static_cast<unsigned>(std::bit_width(offset | 2)) - 2;
  const uint32_t top = offset >> extra_bits;
  return (kFirstDistance + 2 * extra_bits + top) | (offset - (top << extra_bits)) << 16;
}

struct BitWriter {
  uint8_t* at;
  uint64_t bits = 0;
  unsigned count = 0;

  // Up to 56 bits may be added between two spills.
  void add(uint64_t value, unsigned size) {
    bits |= value << count;
    count += size;
  }
  void spill() {
    store(at, bits);
    at += count >> 3;
    bits >>= count & 56;
    count &= 7;
  }
  void put(uint64_t value, unsigned size) {
    add(value, size);
    spill();
  }
};

template <size_t kSymbols>
struct HuffmanCode {
  HuffmanCode(const std::array<uint32_t, kSymbols>& counts, int longest) {
    choose_lengths(counts, longest, lengths.data());
    assign_codes(lengths, codes.data());
  }
  // Without the unused symbols at the end.
  Bytes used_lengths() const {
    size_t size = kSymbols;
    while (!lengths[size - 1]) --size;
    return {lengths.data(), size};
  }
  std::array<uint8_t, kSymbols> lengths;
  std::array<uint16_t, kSymbols> codes;
};

void put_header(BitWriter& writer, Bytes literals, Bytes distances) {
  std::array<uint8_t, kLiteralSymbols + kDistanceSymbols> lengths;
  const uint8_t* const end = copy_bytes(copy_bytes(lengths.data(), literals), distances);
  std::vector<std::pair<int, int>> symbols;  // each with how many lengths it stands for
  std::array<uint32_t, kHeaderSymbols> counts{};
  for (const uint8_t* at = lengths.data(); at != end; at += symbols.back().second) {
    const auto run = static_cast<int>(std::find_if(at, end, [&](int n) { return n != *at; }) - at);
    if (run >= 3 && *at == 0) {
      symbols.emplace_back(run >= 11 ? 18 : 17, std::min(run, 138));
    } else if (run >= 3 && at != lengths.data() && at[-1] == *at) {
      symbols.emplace_back(16, std::min(run, 6));
    } else {
      symbols.emplace_back(*at, 1);
    }
    ++counts[symbols.back().first];
  }
  const HuffmanCode code(counts, kLongestHeaderCode);
  size_t given = kHeaderSymbols;
  while (given > 4 && !code.lengths[kHeaderOrder[given - 1]]) --given;
  writer.put(2 << 1, 3);  // not the last block, and with codes of its own
  writer.put((literals.size() - 257) | (distances.size() - 1) << 5 | (given - 4) << 10, 14);
  for (size_t at = 0; at < given; ++at) writer.put(code.lengths[kHeaderOrder[at]], 3);
  for (const auto& [symbol, run] : symbols) {
    writer.put(code.codes[symbol], code.lengths[symbol]);
    const SymbolRange range = repeat_range(symbol);
    if (symbol > kLongestCode) writer.put(run - range.base, range.extra_bits);
  }
}

std::array<uint32_t, kKinds> count_kinds(std::span<const uint32_t> tokens) {
  // Two tallies, so that a run of one kind does not wait for each sum to be stored.
  std::array<uint32_t, kKinds> even{}, odd{};
  size_t at = 0;
  for (; at + 1 < tokens.size(); at += 2) {
    ++even[tokens[at] & 0xFFFF];
    ++odd[tokens[at + 1] & 0xFFFF];
  }
  if (at < tokens.size()) ++even[tokens[at] & 0xFFFF];
  for (size_t kind = 0; kind < kKinds; ++kind) even[kind] += odd[kind];
  return even;
}

void put_block(BitWriter& shared_writer, std::span<const uint32_t> tokens) {
  const std::array<uint32_t, kKinds> counts = count_kinds(tokens);
  std::array<uint32_t, kLiteralSymbols> literal_counts{};
  std::array<uint32_t, kDistanceSymbols> distance_counts;
  std::copy_n(counts.begin(), kFirstLength, literal_counts.begin());
  std::copy_n(counts.begin() + kFirstDistance, kDistanceSymbols, distance_counts.begin());
  literal_counts[kEndOfBlock] = 1;
  for (int length = kShortestMatch; length <= kLongestMatch; ++length) {
    literal_counts[kEndOfBlock + 1 + kLengthSymbols[length]] +=
        counts[kFirstLength + length - kShortestMatch];
  }
  const HuffmanCode literals(literal_counts, kLongestCode);
  const HuffmanCode distances(distance_counts, kLongestCode);
  put_header(shared_writer, literals.used_lengths(), distances.used_lengths());

  struct Coding {
    uint32_t bits;
    uint16_t size, extra_at;
  };
  std::array<Coding, kKinds> codings;
  for (size_t byte = 0; byte < kFirstLength; ++byte) {
    codings[byte] = {literals.codes[byte], literals.lengths[byte], 0};
  }
  for (int length = kShortestMatch; length <= kLongestMatch; ++length) {
    const SymbolRange range = length_range(kLengthSymbols[length]);
    const int symbol = kEndOfBlock + 1 + kLengthSymbols[length], size = literals.lengths[symbol];
    codings[kFirstLength + length - kShortestMatch] = {
        static_cast<uint32_t>(literals.codes[symbol] | (length - range.base) << size),
        static_cast<uint16_t>(size + range.extra_bits), 0};
  }
  for (int symbol = 0; symbol < kDistanceSymbols; ++symbol) {
    const uint8_t size = distances.lengths[symbol];
    codings[kFirstDistance + symbol] = {
        distances.codes[symbol], static_cast<uint16_t>(size + distance_range(symbol).extra_bits),
        size};
  }

  BitWriter writer = shared_writer;  // a copy that can stay in registers
  const auto add = [&](uint32_t token) {
    const Coding& coding = codings[token & 0xFFFF];
    writer.add(coding.bits | token >> 16 << coding.extra_at, coding.size);
  };
  size_t at = 0;
  for (; at + 1 < tokens.size(); at += 2) {
    add(tokens[at]);
    add(tokens[at + 1]);
    writer.spill();
  }
  if (at < tokens.size()) add(tokens[at]);
  writer.put(literals.codes[kEndOfBlock], literals.lengths[kEndOfBlock]);
  shared_writer = writer;
}

// Left to itself, GCC builds the vectors on the stack, and reading them back stalls.
inline void widen(uint32_t* to, const uint8_t* from) {
  const auto bytes = load<uint64_t>(from);
#pragma GCC unroll 4
  for (size_t at = 0; at < kWidened; at += 2) {
    const uint64_t pair = bytes >> 8 * at;
    store(reinterpret_cast<uint8_t*>(to + at), (pair & 0xFF) | (pair & 0xFF00) << 24);
  }
}

}  // namespace

Buffer code_matches(Bytes data, size_t start, std::span<const Match> matches) {
  Buffer out, scratch((kBlockTokens + 2 * kWidened) * sizeof(uint32_t));
  BitWriter writer{out.room((data.size() - start) / 2 + kLongestHeader)};
  uint32_t *const tokens = scratch.items<uint32_t>().data(), *const full = tokens + kBlockTokens;
  const Match *match = matches.data(), *const last = match + matches.size();
  for (size_t at = start; at < data.size();) {
    uint32_t* next = tokens;
    while (next < full && at < data.size()) {
      const size_t stop = match == last ? data.size() : static_cast<size_t>(match->at);
      if (stop - at <= kWidened && at + 2 * kWidened <= data.size()) [[likely]] {
        widen(next, data.data() + at);
        next += stop - at;
      } else {
        const size_t size = std::min<size_t>(stop - at, full - next);
        next = std::copy_n(data.data() + at, size, next);
        if ((at += size) < stop || match == last) break;
      }
      *next++ = kFirstLength + match->length - kShortestMatch;
      *next++ = distance_token(match->distance);
      at = stop + match++->length;
    }
    out.end_at(writer.at);
    writer.at = out.room(4 * static_cast<size_t>(next - tokens) + kLongestHeader);
    put_block(writer, {tokens, next});
  }
  writer.put(0, 3);
  writer.put(0, -writer.count & 7);
  writer.put(0xFFFF0000, 32);
  out.end_at(writer.at);
  return out;
}

}  // namespace recmill::deflate
