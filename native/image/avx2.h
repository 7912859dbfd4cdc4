// The AVX2 path of loops.h. A function that returns a count leaves the rest to the portable path.
#pragma once

#include "image/loops.h"

#if defined(__x86_64__)
#define RECMILL_AVX2 __attribute__((target("avx2")))
#else
#define RECMILL_AVX2
#endif

namespace recmill::image::avx2 {

#if defined(__x86_64__)
constexpr bool kCompiled = true;
#else
constexpr bool kCompiled = false;
#endif

bool is_supported();

// For rows of at least 16 bytes.
RECMILL_AVX2 void copy_rows(const Rows& rows, uint8_t* to);
RECMILL_AVX2 void mirror_rgb_bytes(const Rows& rows, uint8_t* to);

// For a period of kLanes, and channels that divide it.
template <class From, class To>
RECMILL_AVX2 size_t apply_tone(const From* from, size_t count, const Tone& tone, To* to,
                               bool past_cache);
void finish_writes();
RECMILL_AVX2 size_t add_moments(const uint8_t* from, size_t count, std::span<Moments> channels);
RECMILL_AVX2 size_t add_moments(const float* from, size_t count, std::span<Moments> channels);

template <class From>
RECMILL_AVX2 size_t blend_rows(const uint8_t* first, ptrdiff_t stride,
                               std::span<const float> later_weights, size_t count, float* to);

template <class T>
RECMILL_AVX2 void join_rgb(const T* from, size_t pixels, T* to);
template <class T>
RECMILL_AVX2 void split_rgb(const T* from, size_t pixels, T* to);

}  // namespace recmill::image::avx2
