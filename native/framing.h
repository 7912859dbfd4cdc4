// The frame around each record: u64 length, masked CRC of the length, payload, masked CRC of it.
#pragma once

#include <vector>

#include "buffer.h"
#include "crc32c.h"

namespace recmill {

constexpr size_t kHeaderSize = 12;
constexpr size_t kFooterSize = 4;
constexpr size_t kFrameSize = kHeaderSize + kFooterSize;

inline uint32_t mask_crc(uint32_t crc) { return std::rotr(crc, 15) + 0xA282EAD8; }

inline bool header_is_sound(const uint8_t* header) {
  return mask_crc(crc32c({header, 8})) == load<uint32_t>(header + 8);
}

// Writes the header and footer around a payload that is already in place.
void seal_frame(uint8_t* frame, size_t payload_size);

struct Scan {
  std::vector<Bytes> payloads;
  size_t consumed = 0;            // where the first frame that was not returned starts
  uint64_t next_length = 0;       // that frame's payload length, if its header is whole and sound
  const char* problem = nullptr;  // what is wrong with that frame; null if it is only incomplete
};

// The sound records at the start of `bytes`.
Scan scan_frames(Bytes bytes, uint64_t max_length);

// The payloads of frames that were read back to back from the places that an index names. With
// `padded`, a frame may be shorter than its slot, as it is before a damaged stretch.
std::vector<Bytes> check_frames(Bytes bytes, std::span<const int64_t> slot_sizes, bool padded);

// Frames back to back in one buffer.
struct Frames {
  Buffer buffer;
  std::vector<Bytes> payloads() const;
};

Frames frame_payloads(std::span<const Bytes> payloads);

}  // namespace recmill
