// The protobuf wire format. Every length is checked against its buffer.
#pragma once

#include "bytes.h"
#include "fault.h"

namespace recmill {

enum WireType : uint32_t {
  kVarint = 0,
  kFixed64 = 1,
  kDelimited = 2,
  kGroupStart = 3,
  kGroupEnd = 4,
  kFixed32 = 5,
};

constexpr uint32_t make_tag(uint32_t number, WireType type) { return number << 3 | type; }
constexpr uint8_t kField1 = make_tag(1, kDelimited);
constexpr uint8_t kField2 = make_tag(2, kDelimited);
constexpr size_t kLongestVarint = 10;
constexpr uint64_t kContinuationBits = 0x8080808080808080;

[[noreturn]] inline void malformed() { throw Fault{"malformed"}; }

// Joins the low seven bits of each byte: the value of a varint of up to eight bytes.
inline uint64_t pack_septets(uint64_t word) {
  word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1;
  word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2;
  return (word & 0x000000000FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4;
}

inline uint64_t spread_septets(uint64_t value) {
  value = (value & 0x000000000FFFFFFF) | (value << 4 & 0x0FFFFFFF00000000);
  value = (value & 0x00003FFF00003FFF) | (value << 2 & 0x3FFF00003FFF0000);
  return (value & 0x007F007F007F007F) | (value << 1 & 0x7F007F007F007F00);
}

inline size_t varint_size(uint64_t value) {
  return (static_cast<size_t>(std::bit_width(value | 1)) * 9 + 64) / 64;
}

inline size_t delimited_size(size_t size) { return 1 + varint_size(size) + size; }

inline uint8_t* put_varint(uint8_t* at, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *at++ = static_cast<uint8_t>(value | 0x80);
  *at++ = static_cast<uint8_t>(value);
  return at;
}

// As put_varint, with no branch on the length. Needs room for the longest varint.
inline uint8_t* put_varint_wide(uint8_t* at, uint64_t value) {
  if (value >> 56) [[unlikely]]
    return put_varint(at, value);
  const size_t size = varint_size(value);
  store(at, spread_septets(value) | (kContinuationBits >> 8) >> (64 - 8 * size));
  return at + size;
}

inline uint8_t* put_header(uint8_t* at, uint8_t tag, size_t size) {
  *at = tag;
  return put_varint(at + 1, size);
}

struct Field {
  uint32_t tag = 0;
  uint64_t number = 0;  // the value of a varint field
  Bytes body;           // the value of any other field
};

class WireReader {
 public:
  explicit WireReader(Bytes message) : at_(message.data()), end_(at_ + message.size()) {}

  bool more() const { return at_ != end_; }
  const uint8_t* position() const { return at_; }

  uint64_t varint() {
    if (at_ != end_ && *at_ < 0x80) [[likely]]
      return *at_++;
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && at_ != end_; shift += 7) {
      const uint64_t byte = *at_++;
      value |= (byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    malformed();
  }

  Field next() {
    const Field field = any_field(0);
    if ((field.tag & 7) == kGroupEnd) malformed();
    return field;
  }

 private:
  static constexpr int kDeepestGroup = 100;  // protobuf's own limit

  Bytes take(uint64_t size) {
    if (size > static_cast<uint64_t>(end_ - at_)) malformed();
    at_ += size;
    return {at_ - size, size};
  }

  Field any_field(int depth) {
    const uint64_t tag = varint();
    if (tag > UINT32_MAX || (tag < 8 && depth == 0)) malformed();
    Field field{static_cast<uint32_t>(tag), 0, {}};
    if ((tag & 7) == kDelimited) [[likely]] {
      field.body = take(varint());
    } else {
      read_undelimited(field, depth);
    }
    return field;
  }

  [[gnu::noinline]] void read_undelimited(Field& field, int depth) {
    switch (field.tag & 7) {
      case kVarint: field.number = varint(); return;
      case kFixed64: field.body = take(8); return;
      case kFixed32: field.body = take(4); return;
      case kGroupEnd: return;
      case kGroupStart:
        while (depth < kDeepestGroup) {
          const uint32_t inner = any_field(depth + 1).tag;
          if (inner == field.tag + 1) return;
          if ((inner & 7) == kGroupEnd) break;
        }
    }
    malformed();
  }

  const uint8_t* at_;
  const uint8_t* end_;
};

}  // namespace recmill
