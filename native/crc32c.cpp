#include "crc32c.h"

#include <array>
#include <atomic>
#include <stdexcept>

#if defined(__x86_64__)
#include <immintrin.h>
#define RECMILL_CRC_TARGET __attribute__((target("sse4.2")))
#elif defined(__aarch64__)
#if defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif
#if defined(__clang__)
#define RECMILL_CRC_TARGET __attribute__((target("crc")))
#else
#define RECMILL_CRC_TARGET __attribute__((target("+crc")))
#endif
#endif

namespace recmill {
namespace {

// Polynomials are reflected: the top bit is x^0.
constexpr uint32_t kPolynomial = 0x82F63B78;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= (a & kOne) ? b : 0;
    b = (b >> 1) ^ ((b & 1) ? kPolynomial : 0);
  }
  return product;
}

constexpr auto kByteShifts = [] {  // entry i moves a checksum past 2^i bytes
  std::array<uint32_t, 64> powers{kOne >> 8};
  for (size_t i = 1; i < powers.size(); ++i) powers[i] = multiply(powers[i - 1], powers[i - 1]);
  return powers;
}();

// Moves a checksum past a fixed number of bytes with four look-ups.
struct ShiftTable {
  explicit ShiftTable(uint64_t size) {
    const uint32_t factor = crc32c_shift(kOne, size);
    for (uint32_t i = 0; i < 4 * 256; ++i) {
      part[i / 256][i % 256] = multiply((i % 256) << (8 * (i / 256)), factor);
    }
  }
  uint32_t operator()(uint32_t crc) const {
    return part[0][crc & 255] ^ part[1][(crc >> 8) & 255] ^ part[2][(crc >> 16) & 255] ^
           part[3][crc >> 24];
  }
  uint32_t part[4][256];
};

const ShiftTable past4(4), past8(8);

uint32_t portable(uint32_t crc, const uint8_t* at, size_t size) {
  for (; size >= 8; at += 8, size -= 8) {
    crc = past8(crc ^ load<uint32_t>(at)) ^ past4(load<uint32_t>(at + 4));
  }
  for (; size > 0; ++at, --size) crc = (crc >> 8) ^ past4.part[3][(crc ^ *at) & 255];
  return crc;
}

#if defined(__x86_64__)
constexpr const char* kHardwareName = "sse4.2";
bool has_hardware() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
}
RECMILL_CRC_TARGET inline uint64_t step8(uint64_t crc, const uint8_t* at) {
  return _mm_crc32_u64(crc, load<uint64_t>(at));
}
RECMILL_CRC_TARGET inline uint32_t step1(uint32_t crc, uint8_t byte) {
  return _mm_crc32_u8(crc, byte);
}
#elif defined(__aarch64__)
constexpr const char* kHardwareName = "armv8";
bool has_hardware() {
#if defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0;
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return false;
#endif
}
// Assembly, because older compilers hide the intrinsics unless the whole file targets them.
RECMILL_CRC_TARGET inline uint64_t step8(uint64_t crc, const uint8_t* at) {
  asm("crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(load<uint64_t>(at)));
  return crc;
}
RECMILL_CRC_TARGET inline uint32_t step1(uint32_t crc, uint8_t byte) {
  asm("crc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
  return crc;
}
#endif

#ifdef RECMILL_CRC_TARGET
const ShiftTable past64(64), past256(256), past2048(2048);

// The instruction takes three cycles but one can start every cycle, so run three lanes at once.
template <size_t kLane>
RECMILL_CRC_TARGET inline void three_lanes(uint32_t& crc, const uint8_t*& at, size_t& size,
                                           const ShiftTable& past_lane) {
  for (; size >= 3 * kLane; at += 3 * kLane, size -= 3 * kLane) {
    uint64_t a = crc, b = 0, c = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < kLane; i += 8) {
      a = step8(a, at + i);
      b = step8(b, at + kLane + i);
      c = step8(c, at + 2 * kLane + i);
    }
    crc = past_lane(past_lane(static_cast<uint32_t>(a)) ^ static_cast<uint32_t>(b)) ^
          static_cast<uint32_t>(c);
  }
}

RECMILL_CRC_TARGET uint32_t hardware(uint32_t crc, const uint8_t* at, size_t size) {
  if (size >= 3 * 64) {
    three_lanes<2048>(crc, at, size, past2048);
    three_lanes<256>(crc, at, size, past256);
    three_lanes<64>(crc, at, size, past64);
  }
  for (; size >= 8; at += 8, size -= 8) crc = static_cast<uint32_t>(step8(crc, at));
  for (; size > 0; ++at, --size) crc = step1(crc, *at);
  return crc;
}
#endif

#if defined(__x86_64__)
#define RECMILL_FOLD_TARGET __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

bool has_folding() {
  return has_hardware() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("vpclmulqdq");
}

// The factors that move the two halves of 16 bytes so many bytes on, with the same checksum.
struct FoldFactors {
  explicit constexpr FoldFactors(int bytes)
      : low(power_of_x(8 * bytes + 31)), high(power_of_x(8 * bytes - 33)) {}
  static constexpr long long power_of_x(int exponent) {
    uint32_t power = kOne;
    for (; exponent > 0; --exponent) power = (power >> 1) ^ ((power & 1) ? kPolynomial : 0);
    return power;
  }
  long long low, high;
};

RECMILL_FOLD_TARGET inline __m512i fold(__m512i sums, __m512i factors, __m512i next) {
  constexpr int kXorOfAll = 0x96;
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sums, factors, 0x00),
                                   _mm512_clmulepi64_epi128(sums, factors, 0x11), next, kXorOfAll);
}

template <int kBytes>
RECMILL_FOLD_TARGET inline __m512i fold(__m512i sums, __m512i next) {
  constexpr FoldFactors by(kBytes);
  return fold(sums, _mm512_set4_epi64(by.high, by.low, by.high, by.low), next);
}

// The 64 bytes after a gap. The gap's checksum, added to their first four, stands in for the gap.
template <int kGap>
RECMILL_FOLD_TARGET inline __m512i load_past(const uint8_t* at, uint64_t crc = 0) {
#pragma GCC unroll 16
  for (int i = 0; i < kGap; i += 8) crc = step8(crc, at + i);
  const __m512i carried = _mm512_zextsi128_si512(_mm_cvtsi32_si128(static_cast<int>(crc)));
  return _mm512_xor_si512(_mm512_loadu_si512(at + kGap), carried);
}

// Carry-less multiplication folds the data into 16 bytes, and the CRC instruction takes those.
// Meanwhile that instruction can also take a gap before each 64 bytes, on units of its own.
template <int kGap>
RECMILL_FOLD_TARGET uint32_t folding(uint32_t crc, const uint8_t* at, size_t size) {
  constexpr int kStep = kGap + 64, kRound = 4 * kStep;
  if (size < kRound) return kGap ? folding<0>(crc, at, size) : hardware(crc, at, size);
  __m512i a = load_past<kGap>(at, crc), b = load_past<kGap>(at + kStep),
          c = load_past<kGap>(at + 2 * kStep), d = load_past<kGap>(at + 3 * kStep);
  for (at += kRound, size -= kRound; size >= kRound; at += kRound, size -= kRound) {
    a = fold<kRound>(a, load_past<kGap>(at));
    b = fold<kRound>(b, load_past<kGap>(at + kStep));
    c = fold<kRound>(c, load_past<kGap>(at + 2 * kStep));
    d = fold<kRound>(d, load_past<kGap>(at + 3 * kStep));
  }
  a = fold<2 * kStep>(fold<kStep>(a, b), fold<kStep>(c, d));
  for (; size >= 64; at += 64, size -= 64) a = fold<64>(a, _mm512_loadu_si512(at));

  constexpr FoldFactors first(48), second(32), third(16);
  const __m512i to_last = _mm512_setr_epi64(first.low, first.high, second.low, second.high,
                                            third.low, third.high, 0, 0);
  uint64_t words[8];
  _mm512_storeu_si512(words, fold(a, to_last, _mm512_maskz_mov_epi64(0xC0, a)));
  const uint64_t low = _mm_crc32_u64(0, words[0] ^ words[2] ^ words[4] ^ words[6]);
  const uint64_t both = _mm_crc32_u64(low, words[1] ^ words[3] ^ words[5] ^ words[7]);
  return hardware(static_cast<uint32_t>(both), at, size);
}
#endif

using Implementation = uint32_t (*)(uint32_t, const uint8_t*, size_t);
struct Path {
  const char* name;
  Implementation run;
};

std::vector<Path> available_paths() {
  std::vector<Path> paths;
#if defined(__x86_64__)
  if (has_folding()) {
    paths = {{"avx512", folding<0>}, {"avx512+sse4.2", folding<64>}};
    // Zen 5 starts three CRC instructions in a cycle. Intel's cores start one, and fold faster.
    if (__builtin_cpu_is("amd")) std::swap(paths[0], paths[1]);
  }
#endif
#ifdef RECMILL_CRC_TARGET
  if (has_hardware()) paths.push_back({kHardwareName, hardware});
#endif
  paths.push_back({"portable", portable});
  return paths;
}

std::atomic<Implementation> chosen{available_paths().front().run};

}  // namespace

uint32_t crc32c(Bytes bytes, uint32_t crc) {
  return ~chosen.load(std::memory_order_relaxed)(~crc, bytes.data(), bytes.size());
}

uint32_t crc32c_shift(uint32_t crc, uint64_t size) {
  for (size_t bit = 0; size != 0; ++bit, size >>= 1) {
    if (size & 1) crc = multiply(crc, kByteShifts[bit]);
  }
  return crc;
}

std::vector<std::string> crc32c_paths() {
  std::vector<std::string> names;
  for (const Path& path : available_paths()) names.emplace_back(path.name);
  return names;
}

void use_crc32c_path(std::string_view name) {
  for (const Path& path : available_paths()) {
    if (name == path.name) return chosen.store(path.run);
  }
  throw std::invalid_argument("this CPU has no such CRC32C path");
}

}  // namespace recmill
