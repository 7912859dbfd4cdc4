// Finding the sound records in damaged bytes, in time linear in their size.
#pragma once

#include <vector>

#include "bytes.h"

namespace recmill {

struct Salvage {
  std::vector<Bytes> payloads;
  size_t consumed = 0;  // every byte before this is decided
  uint64_t wanted = 0;  // how many bytes from `consumed` the next decision needs
  bool in_step = true;  // whether a frame is due at `consumed`; pass it to the next call
};

// `to_come` bounds how many bytes follow these: 0 at the end of the file.
Salvage salvage_frames(Bytes bytes, uint64_t to_come, bool in_step, uint64_t max_length);

}  // namespace recmill
