#include "varints.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>

#include "wire.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace recmill {
namespace {

// Reads the varints that end in the first 64 bytes. It first marks where each ends, so that no
// value has to wait for the length of the one before it. Returns the bytes read: 0 for bad ones.
inline size_t read_window(Bytes packed, Buffer& out) {
  uint8_t window[8 + 64] = {};
  uint8_t* const bytes = window + 8;
  const size_t size = std::min<size_t>(packed.size(), 64);
  std::memcpy(bytes, packed.data(), size);
  uint64_t ends = 0;
  for (size_t i = 0; i < 64; i += 8) {
    ends |= ((~load<uint64_t>(bytes + i) & kContinuationBits) * 0x0002040810204081 >> 56) << i;
  }
  ends &= UINT64_MAX >> (64 - size);
  uint8_t* to = out.room(8 * size);
  size_t at = 0;
  for (; ends != 0; ends &= ends - 1, to += 8) {
    const size_t end = static_cast<size_t>(std::countr_zero(ends)) + 1, length = end - at;
    if (length <= 8) [[likely]] {
      store(to, pack_septets(load<uint64_t>(bytes + end - 8) >> (64 - 8 * length)));
    } else {
      if (length > kLongestVarint) return 0;
      const uint64_t top = (bytes[at + 8] & 0x7F) | (length > 9 ? bytes[at + 9] << 7 : 0);
      store(to, pack_septets(load<uint64_t>(bytes + at)) | top << 56);
    }
    at = end;
  }
  out.end_at(to);
  return at;
}

#if defined(__x86_64__)
constexpr size_t kBlockBytes = 32;
constexpr size_t kBlockReach = kBlockBytes + 8;  // a block's last load ends here

// For each set of places in 8 bytes, the shuffle that puts the 4 bytes from each into a lane.
alignas(32) constexpr auto kLanesByStarts = [] {
  std::array<std::array<uint8_t, 32>, 256> shuffles{};
  for (unsigned starts = 0; starts < 256; ++starts) {
    size_t filled = 0;
    for (unsigned rest = starts; rest != 0; rest &= rest - 1) {
      for (int byte = 0; byte < 4; ++byte)
        shuffles[starts][filled++] = static_cast<uint8_t>(std::countr_zero(rest) + byte);
    }
  }
  return shuffles;
}();

// Reads the varints, of up to 4 bytes, that start in these 8 bytes. Writes 8 values in any case.
[[gnu::target("avx2")]] inline void read_eight(const uint8_t* at, uint8_t starts, uint8_t* to) {
  const __m256i bytes =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
  const __m256i lanes = _mm256_shuffle_epi8(
      bytes, _mm256_load_si256(reinterpret_cast<const __m256i*>(kLanesByStarts[starts].data())));
  const __m256i high_bits = _mm256_set1_epi8(-128);
  const __m256i ends = _mm256_andnot_si256(lanes, high_bits);
  const __m256i to_first_end = _mm256_xor_si256(ends, _mm256_sub_epi32(ends, _mm256_set1_epi32(1)));
  const __m256i septets = _mm256_and_si256(_mm256_andnot_si256(high_bits, lanes), to_first_end);
  const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(int(0x80018001)), septets);
  const __m256i values = _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));
  auto* const halves = reinterpret_cast<__m256i*>(to);
  _mm256_storeu_si256(halves, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(values)));
  _mm256_storeu_si256(halves + 1, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(values, 1)));
}

[[gnu::target("avx2")]] inline uint64_t continued_bytes(const uint8_t* at) {
  return static_cast<uint32_t>(
      _mm256_movemask_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at))));
}

// Reads blocks as far as the first varint of over 4 bytes. Returns the bytes read, which may be 0.
// Every step is 8 bytes whatever they hold, so no load waits for a length.
[[gnu::target("avx2,popcnt")]] size_t read_blocks_avx2(Bytes packed, Buffer& out) {
  const size_t size = std::min(packed.size(), kVarintSlack / 8);
  uint8_t* to = out.room(8 * size);
  size_t done = 0;
  uint64_t is_inside = 0;  // whether the block opens inside a varint that has been read
  for (; done + kBlockReach <= size; done += kBlockBytes) {
    const uint8_t* const at = packed.data() + done;
    const uint64_t continued = continued_bytes(at) | continued_bytes(at + 8) << 8;
    const uint64_t twice = continued & continued >> 1;
    if (static_cast<uint32_t>(twice & twice >> 2) != 0) break;
    const uint64_t starts = ~(continued << 1 | is_inside);
#pragma GCC unroll 4
    for (size_t i = 0; i < kBlockBytes; i += 8) {
      const auto here = static_cast<uint8_t>(starts >> i);
      read_eight(at + i, here, to);
      to += 8 * __builtin_popcount(here);
    }
    is_inside = continued >> (kBlockBytes - 1) & 1;
  }
  out.end_at(to);
  while (is_inside) is_inside = packed[done++] >> 7;
  return done;
}

// The value of the varint, of up to 8 bytes, at the start of each lane.
[[gnu::target("avx512bw")]] inline __m512i read_lanes(__m512i lanes) {
  const __m512i high_bits = _mm512_set1_epi8(-128), ends = ~lanes & high_bits;
  const __m512i septets =
      lanes & ~high_bits & (ends ^ _mm512_sub_epi64(ends, _mm512_set1_epi64(1)));
  const __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(short(0x8001)), septets);
  const __m512i halves = _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));
  return (halves & 0x0FFFFFFF) | halves >> 32 << 28;
}

// As `read_window`, eight values at a time, so that a short list has no branch to mispredict.
[[gnu::target("avx512bw,avx512vbmi,avx512vbmi2,popcnt")]] size_t read_window_avx512(Bytes packed,
                                                                                    Buffer& out) {
  const size_t size = std::min<size_t>(packed.size(), 64);
  const uint64_t held = UINT64_MAX >> (64 - size);
  const __m512i bytes = _mm512_maskz_loadu_epi8(held, packed.data());
  const uint64_t continued = _mm512_movepi8_mask(bytes), ends = ~continued & held;
  const uint64_t twice = continued & continued >> 1, four_times = twice & twice >> 2;
  if (four_times & four_times >> 4) return read_window(packed, out);

  constexpr long long kEachByte = 0x0101010101010101, kCounting = 0x0706050403020100;
  const __m512i lane_numbers = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7) * kEachByte;
  const __m512i starts = _mm512_maskz_compress_epi8(ends << 1 | 1, 8 * lane_numbers + kCounting);
  const int count = std::popcount(ends);
  uint8_t* const to = out.room(8 * size);
  for (int i = 0; i < count; i += 8) {
    const __m512i places =
        _mm512_maskz_permutexvar_epi8(UINT64_MAX, lane_numbers + i * kEachByte, starts) + kCounting;
    const auto wanted = static_cast<__mmask8>(UINT64_MAX >> (64 - count) >> i);
    const __m512i lanes = _mm512_maskz_permutexvar_epi8(UINT64_MAX, places, bytes);
    _mm512_mask_storeu_epi64(to + 8 * i, wanted, read_lanes(lanes));
  }
  out.end_at(to + 8 * count);
  return static_cast<size_t>(std::bit_width(ends));
}
#endif

enum Path { kPortable, kAvx2, kAvx512 };  // each CPU that has one has those before it
constexpr std::array<std::string_view, 3> kPathNames{"portable", "avx2", "avx512"};

Path best_path() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("popcnt")) return kPortable;
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512vbmi") &&
                          __builtin_cpu_supports("avx512vbmi2");
  return has_avx512 ? kAvx512 : kAvx2;
#else
  return kPortable;
#endif
}

std::atomic<Path> chosen{best_path()};

size_t read_some(Bytes packed, Buffer& out) {
#if defined(__x86_64__)
  const Path path = chosen.load(std::memory_order_relaxed);
  if (packed.size() > 64 && path >= kAvx2) {
    if (const size_t done = read_blocks_avx2(packed, out)) return done;
  }
  if (path == kAvx512) return read_window_avx512(packed, out);
#endif
  return read_window(packed, out);
}

}  // namespace

bool try_read_packed_varints(Bytes packed, Buffer& out) {
  const size_t start = out.size();
  while (!packed.empty()) {
    const size_t done = read_some(packed, out);
    if (done == 0) {
      out.truncate(start);
      return false;
    }
    packed = packed.subspan(done);
  }
  return true;
}

std::vector<std::string> varint_paths() {
  return {kPathNames.rend() - best_path() - 1, kPathNames.rend()};
}

void use_varint_path(std::string_view name) {
  const auto path = std::ranges::find(kPathNames, name) - kPathNames.begin();
  if (path > best_path()) throw std::invalid_argument("this CPU has no such varint path");
  chosen.store(static_cast<Path>(path));
}

}  // namespace recmill
