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

// Guesses at a damaged length stay under this, so that a wrong one cannot fill the memory.
constexpr uint64_t kLongestGuess = 16 << 20;

// The one length under 2^32 that has this masked CRC: the CRC's register, run backwards.
uint64_t length_with_crc(uint32_t masked) {
  uint32_t state = ~std::rotl(masked - 0xA282EAD8, 15);
  for (int bit = 0; bit < 64; ++bit)
    state = state >> 31 ? (state ^ 0x82F63B78) << 1 | 1 : state << 1;
  return ~state;
}

// Whether a later header in `frame` claims the same end. A nested frame ends before the footer, so
// this means that bytes were lost, and the outer length points at a boundary only by chance.
bool shares_its_end(Bytes frame) {
  for (size_t at = kHeaderSize; at + kFrameSize <= frame.size(); ++at) {
    const bool ends_there = load<uint64_t>(&frame[at]) == frame.size() - at - kFrameSize;
    if (ends_there && header_is_sound(&frame[at])) return true;
  }
  return false;
}

class Search {
 public:
  Search(Bytes bytes, uint64_t to_come, uint64_t max_length)
      : bytes_(bytes), to_come_(to_come), max_length_(max_length), range_crc_(bytes) {}

  Salvage run(bool in_step) {
    Salvage found{.payloads = {}, .in_step = in_step};
    for (; here() >= kHeaderSize; at_ += step_) {
      const uint8_t* frame = bytes_.data() + at_;
      const uint64_t length = load<uint64_t>(frame);
      step_ = 1;
      const bool is_zeros = length == 0 && load<uint32_t>(frame + 8) == 0;
      if (fits(length) && !is_zeros && header_is_sound(frame)) {
        if (!has(length + kFrameSize)) break;
        if (payload_is_sound(length)) {
          found.payloads.emplace_back(frame + kHeaderSize, length);
          found.in_step = true;
          step_ = length + kFrameSize;
          continue;
        }
        if (found.in_step) step_over_bad_payload(length);
      } else if (found.in_step) {
        step_over_bad_header(frame);
      }
      if (wanted_) break;
      found.in_step = step_ > 1;
    }
    // The next call would not know of the distrust, so it starts over at the frame that caused it.
    if (to_come_ > 0 && at_ < distrust_until_) {
      std::erase_if(found.payloads,
                    [&](Bytes payload) { return payload.data() > &bytes_[distrust_from_]; });
      wanted_ += at_ - distrust_from_;
      at_ = distrust_from_;
      found.in_step = true;
    }
    found.consumed = to_come_ == 0 ? bytes_.size() : at_;
    found.wanted = wanted_ ? wanted_ : kHeaderSize;
    return found;
  }

 private:
  size_t here() const { return bytes_.size() - at_; }

  bool fits(uint64_t length) const {
    const uint64_t size = length + kFrameSize;
    return length <= max_length_ && size > length && (size <= here() || size - here() <= to_come_);
  }

  // If the bytes are still to come, asks for them.
  bool has(uint64_t size) {
    if (size > here() && to_come_ > 0) wanted_ = size;
    return size <= here();
  }

  bool payload_is_sound(uint64_t length) {
    const size_t start = at_ + kHeaderSize;
    return mask_crc(range_crc_(start, length)) == load<uint32_t>(&bytes_[start + length]);
  }

  // Stepping over a damaged record whole keeps frames that are nested in its payload from being
  // taken for records. The length is trusted if the next frame is where it says.
  void step_over_bad_payload(uint64_t length) {
    const size_t size = length + kFrameSize;
    const bool sees_next = has(size + kHeaderSize);
    if (wanted_ || at_ < distrust_until_) return;
    if (sees_next ? !header_is_sound(&bytes_[at_ + size]) : here() != size) return;
    if (shares_its_end(bytes_.subspan(at_, size))) {
      distrust_from_ = at_;
      distrust_until_ = at_ + size;  // so no byte is searched twice
    } else {
      step_ = size;
    }
  }

  // If either the length or its CRC survives, the payload's CRC confirms where the record ends.
  void step_over_bad_header(const uint8_t* frame) {
    for (uint64_t length : {load<uint64_t>(frame), length_with_crc(load<uint32_t>(frame + 8))}) {
      if (length > kLongestGuess || !fits(length)) continue;
      if (!has(length + kFrameSize)) return;
      if (payload_is_sound(length)) {
        step_ = length + kFrameSize;
        return;
      }
    }
  }

  Bytes bytes_;
  uint64_t to_come_, max_length_;
  RangeCrc range_crc_;
  size_t at_ = 0, step_ = 1, distrust_from_ = 0, distrust_until_ = 0;
  uint64_t wanted_ = 0;
};

}  // namespace

Salvage salvage_frames(Bytes bytes, uint64_t to_come, bool in_step, uint64_t max_length) {
  return Search(bytes, to_come, max_length).run(in_step);
}

}  // namespace recmill
