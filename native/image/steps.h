// What a pipeline can do to an image. Python checks the numbers.
#pragma once

#include <variant>
#include <vector>

#include "bytes.h"

namespace recmill::image {

enum class Method { kBilinear, kAntialiased, kNearest };

struct Cast {
  bool to_float;
};
struct Pad {
  size_t top, bottom, left, right;
  bool reflect;
  float value;
};
struct Crop {
  size_t height, width;
  bool is_random;  // else centred
};
struct CropAnyShape {
  double least_area, most_area, least_ratio, most_ratio;
};
struct Resize {
  size_t height, width;
  bool keeps_ratio;  // then `height` is the shorter side
  Method method;
};
struct Flip {
  bool vertical;
  double probability;
};
struct Brightness {
  double max_delta;
};
struct Contrast {
  double lower, upper;
};
struct Standardize {};
struct Normalize {
  std::vector<double> mean, deviation;  // one number, or one a channel
};

using Step = std::variant<Cast, Pad, Crop, CropAnyShape, Resize, Flip, Brightness, Contrast,
                          Standardize, Normalize>;

struct Window {
  size_t top, left, height, width;
};

// The form of an image in memory.
struct Layout {
  size_t height, width, channels;
  bool is_float;
  bool is_planar;

  size_t item_size() const { return is_float ? sizeof(float) : 1; }
  size_t size() const { return height * width * channels * item_size(); }
  bool operator==(const Layout&) const = default;
};

}  // namespace recmill::image
