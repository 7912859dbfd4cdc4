// Loops that compilers vectorise well. Each path inlines them for its own instruction set.
#pragma once

#include "image/loops.h"

namespace recmill::image::plain {

template <class T>
[[gnu::always_inline]] inline void join_rgb(const T* __restrict from, size_t pixels,
                                            T* __restrict to) {
  for (size_t i = 0; i < pixels; ++i) {
    for (size_t c = 0; c < 3; ++c) to[3 * i + c] = from[c * pixels + i];
  }
}

template <class T>
[[gnu::always_inline]] inline void split_rgb(const T* __restrict from, size_t pixels,
                                             T* __restrict red, T* __restrict green,
                                             T* __restrict blue) {
  for (size_t i = 0; i < pixels; ++i) {
    red[i] = from[3 * i];
    green[i] = from[3 * i + 1];
    blue[i] = from[3 * i + 2];
  }
}

template <class Lane>
inline void add_lanes(const Lane* sums, const Lane* squares, std::span<Moments> channels) {
  using Total = std::conditional_t<std::is_integral_v<Lane>, int64_t, double>;
  with_channels(channels.size(), [&](auto count) {
    for (size_t c = 0; c < count; ++c) {
      Total sum = 0, square = 0;
      for (size_t lane = c; lane < kLanes; lane += count) {
        sum += sums[lane];
        square += squares[lane];
      }
      channels[c].sum += static_cast<double>(sum);
      channels[c].squares += static_cast<double>(square);
    }
  });
}

// Takes whole runs of kLanes values, and returns how many values that was.
template <class Sum, class T>
[[gnu::always_inline]] inline size_t add_lane_moments(const T* from, size_t count,
                                                      std::span<Moments> channels) {
  Sum sums[kLanes] = {}, squares[kLanes] = {};
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const Sum value = from[at + lane];
      sums[lane] += value;
      squares[lane] += value * value;
    }
  }
  add_lanes(sums, squares, channels);
  return at;
}

}  // namespace recmill::image::plain
