// DALI-style index files: one line of "offset size" for each frame.
#pragma once

#include <optional>

#include "buffer.h"

namespace recmill {

// The int64 offset of each frame and of the end, or nothing unless the frames tile a file.
std::optional<Buffer> parse_idx(Bytes text);

}  // namespace recmill
