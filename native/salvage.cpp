#include "salvage.h"

#include "framing.h"

namespace recmill {
namespace {

// The CRC of any range in bounded time. Without it, many forged headers that each claim a long
// payload would make the search quadratic.
class RangeCrc {
 public:
  explicit RangeCrc(Bytes bytes) : bytes_(bytes) {}

  uint32_t operator()(size_t start, size_t size) {
    // Hash directly until that has cost two passes over the buffer, which sound data never does.
    if (size <= 2 * kStride || hashed_ <= 2 * bytes_.size()) {
      hashed_ += size;
      return crc32c(bytes_.subspan(start, size));
    }
    return prefix(start + size) ^ crc32c_shift(prefix(start), size);
  }

 private:
  static constexpr size_t kStride = 1024;

  uint32_t prefix(size_t size) {
    const size_t mark = size / kStride;
    while (marks_.size() <= mark) {
      const size_t start = (marks_.size() - 1) * kStride;
      marks_.push_back(crc32c(bytes_.subspan(start, kStride), marks_.back()));
    }
    return crc32c(bytes_.subspan(mark * kStride, size % kStride), marks_[mark]);
  }

  Bytes bytes_;
  size_t hashed_ = 0;
  std::vector<uint32_t> marks_{0};
};

}  // namespace

Salvage salvage_frames(Bytes bytes, uint64_t to_come, bool in_step, uint64_t max_length) {
  Salvage found{.payloads = {}, .in_step = in_step};
  RangeCrc range_crc(bytes);
  size_t& at = found.consumed;
  while (bytes.size() - at >= kHeaderSize) {
    const size_t here = bytes.size() - at;
    const uint8_t* frame = bytes.data() + at;
    const uint64_t length = load<uint64_t>(frame);
    const uint64_t size = length + kFrameSize;
    const bool fits =
        length <= max_length && size > length && (size <= here || size - here <= to_come);
    if (fits && header_is_sound(frame)) {
      if (size > here) {
        found.wanted = size;
        return found;
      }
      if (mask_crc(range_crc(at + kHeaderSize, length)) == load<uint32_t>(frame + size - 4)) {
        found.payloads.emplace_back(frame + kHeaderSize, length);
        found.in_step = true;
        at += size;
        continue;
      }
      if (found.in_step) {
        // If the next frame is where this header says, only this payload is damaged. Stepping over
        // it keeps frames that are nested in a payload from being taken for records.
        const bool sees_next = here - size >= kHeaderSize;
        if (!sees_next && to_come > 0) {
          found.wanted = size + kHeaderSize;
          return found;
        }
        if (sees_next ? header_is_sound(frame + size) : here == size) {
          at += size;
          continue;
        }
      }
    }
    found.in_step = false;
    ++at;
  }
  if (to_come == 0) at = bytes.size();
  found.wanted = kHeaderSize;
  return found;
}

}  // namespace recmill
