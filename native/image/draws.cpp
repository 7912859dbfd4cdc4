#include "image/draws.h"

#include <algorithm>
#include <cmath>

namespace recmill::image {

Window Draws::any_shape(const CropAnyShape& limits, size_t image_height, size_t image_width) {
  constexpr int kAttempts = 100;
  const auto rows = static_cast<double>(image_height), columns = static_cast<double>(image_width);
  const double least = limits.least_area * rows * columns, most = limits.most_area * rows * columns;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double ratio = between(limits.least_ratio, limits.most_ratio);
    const double tallest = std::min(
        {std::round(std::sqrt(most / ratio)), std::ceil((columns + 0.5) / ratio) - 1, rows});
    const double shortest = std::min(std::round(std::sqrt(least / ratio)), tallest);
    const double height =
        shortest + static_cast<double>(up_to(static_cast<size_t>(tallest - shortest)));
    const double width = std::round(height * ratio), area = height * width;
    if (area >= 1 && area >= least && area <= most && width <= columns) {
      return place(static_cast<size_t>(height), static_cast<size_t>(width), image_height,
                   image_width);
    }
  }
  return {0, 0, image_height, image_width};
}

}  // namespace recmill::image
