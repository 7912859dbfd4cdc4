#include "range_scanner.h"

#include <stdexcept>

namespace recmill {
namespace {

constexpr size_t kPiece = 256 << 10;  // is checked while it is still in the core's own cache
constexpr ptrdiff_t kBlock = 128;     // is searched with vector instructions

// Skips the blocks in which four zeros in a row cannot begin. Looking at every other pair will do.
const uint8_t* skip_to_zeros(const uint8_t* at, const uint8_t* end) {
  for (; end - at > kBlock + 1; at += kBlock) {
    uint16_t found = 0;
    for (ptrdiff_t i = 1; i <= kBlock; i += 2) found |= load<uint16_t>(at + i) == 0;
    if (found) break;
  }
  return at;
}

// The first header of a record of 1 byte to 4 GiB, or null. Its length ends in four zeros, which
// most data seldom holds. Leaving out empty records lets a run of zeros be passed quickly.
const uint8_t* find_header(Bytes bytes) {
  if (bytes.size() < kHeaderSize) return nullptr;
  const uint8_t* const last = bytes.data() + bytes.size() - kHeaderSize;
  for (const uint8_t* at = bytes.data(); at <= last;) {
    at = skip_to_zeros(at + 4, last) - 4;
    for (const uint8_t* stop = at + std::min(last - at, kBlock); at <= stop; ++at) {
      const uint64_t length = load<uint64_t>(at);
      if (length == 0) {
        at += 4;
      } else if (length >> 32 == 0 && header_is_sound(at)) {
        return at;
      }
    }
  }
  return nullptr;
}

}  // namespace

void RangeScanner::read_up_to(size_t size, ScannedRange& range) const {
  const size_t held = range.buffer.size();
  file_.read(range.base + static_cast<int64_t>(held), size - held,
             range.buffer.extend(size - held));
}

// Completes a frame whose header is held and sound, and lists it if its payload is sound too.
bool RangeScanner::read_long_frame(size_t start, size_t length, ScannedRange& range) const {
  Buffer& buffer = range.buffer;
  const size_t first = start + kHeaderSize, last = first + length;
  buffer.room(last + kFooterSize - buffer.size());
  uint32_t crc = 0;
  for (size_t at = first; at < last; at += kPiece) {
    const size_t size = std::min(kPiece, last - at), needed = at + size + kFooterSize;
    if (needed > buffer.size()) read_up_to(needed, range);
    crc = crc32c({buffer.data() + at, size}, crc);
  }
  if (mask_crc(crc) != load<uint32_t>(buffer.data() + last)) return false;
  range.payloads.emplace_back(buffer.data() + first, length);
  return true;
}

std::vector<int64_t> RangeScanner::skim(int64_t start, size_t most) const {
  if (start < 0 || start > end_) throw std::out_of_range("range outside its file");
  std::vector<int64_t> bounds{start};
  for (int64_t at = start; bounds.size() <= most && end_ - at >= int64_t{kFrameSize};) {
    uint8_t header[kHeaderSize];
    if (!file_.read_if_cached(at, {header, kHeaderSize}) || !header_is_sound(header)) break;
    const uint64_t length = load<uint64_t>(header);
    if (length > std::min(max_length_, static_cast<uint64_t>(end_ - at) - kFrameSize)) break;
    bounds.push_back(at += static_cast<int64_t>(kFrameSize + length));
  }
  return bounds;
}

ScannedRange RangeScanner::scan(int64_t start, int64_t stop, size_t capacity,
                                bool is_at_frame) const {
  if (start < 0 || start >= stop || stop > end_) throw std::out_of_range("range outside its file");
  capacity = std::max(std::min(capacity, static_cast<size_t>(end_ - start)), kFrameSize);
  ScannedRange range;
  range.base = start;
  range.buffer.room(capacity);
  const auto own = static_cast<size_t>(stop - start), left = static_cast<size_t>(end_ - start);
  size_t consumed = 0;
  if (!is_at_frame) {
    read_up_to(std::min({own + kHeaderSize - 1, capacity, left}), range);
    const uint8_t* const header = find_header(range.buffer.bytes());
    consumed = header ? static_cast<size_t>(header - range.buffer.data()) : own;
  }
  range.start = start + static_cast<int64_t>(consumed);
  while (consumed < own) {
    const Scan found = scan_frames(range.buffer.bytes().subspan(consumed), max_length_);
    range.payloads.insert(range.payloads.end(), found.payloads.begin(), found.payloads.end());
    consumed += found.consumed;
    if (found.problem || consumed >= own || found.next_length > left) break;
    const size_t held = range.buffer.size(), needed = consumed + kFrameSize + found.next_length;
    // Growing moves the buffer, so no payload may lie in it yet.
    if (needed > left || (needed > capacity && (consumed || !is_at_frame))) break;
    if (found.next_length > kPiece) {
      if (!read_long_frame(consumed, found.next_length, range)) break;
      consumed = needed;
    } else {
      read_up_to(std::max(needed, std::min({held + kPiece, own, capacity})), range);
    }
  }
  file_.check();
  range.end = start + static_cast<int64_t>(consumed);
  for (Bytes payload : range.payloads) {
    range.largest_frame = std::max(range.largest_frame, kFrameSize + payload.size());
  }
  return range;
}

}  // namespace recmill
