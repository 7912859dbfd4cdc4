// Resizing, with the sampling positions and weights of tf.image.resize.
#pragma once

#include "image/loops.h"

namespace recmill::image {

// Writes `height` rows of `width` pixels to scratch memory. Bytes are clipped and truncated.
template <class From, class To>
void resize_bilinear(const Rows& from, size_t height, size_t width, bool antialias, To* to);

void resize_nearest(const Rows& from, size_t height, size_t width, uint8_t* to);

}  // namespace recmill::image
