#include "example.h"

#include <algorithm>

namespace recmill {
namespace {

// A message that nests Examples, such as ExampleListWithContext, parses as an Example whose keys
// are whole entries.
bool is_nested_entry(Bytes key) {
  if (key.size() < 4 || key[0] != kField1) return false;
  try {
    WireReader fields(key);
    fields.next();
    return fields.more() && fields.next().tag == kField2 && !fields.more();
  } catch (const Fault&) {
    return false;
  }
}

void read_list(Kind kind, Bytes list, Buffer& out) {
  for (WireReader fields(list); fields.more();) {
    const Field field = fields.next();
    if (kind == Kind::kBytes) {
      if (field.tag == kField1) out.push(field.body);
    } else if (kind == Kind::kFloat) {
      if (field.tag != kField1 && field.tag != make_tag(1, kFixed32)) continue;
      if (field.body.size() % 4 != 0) malformed();
      out.append(field.body);
    } else if (field.tag == kField1) {
      read_packed_varints(field.body, out);
    } else if (field.tag == make_tag(1, kVarint)) {
      out.push(field.number);
    }
  }
}

// Lists of one kind join; a list of another kind replaces all from `start` on.
void merge_feature(Bytes feature, size_t start, Kind& kind, Buffer& out) {
  for (WireReader fields(feature); fields.more();) {
    const Field list = fields.next();
    if ((list.tag & 7) != kDelimited || list.tag > kind_tag(Kind::kInt64)) continue;
    const auto found = static_cast<Kind>(list.tag >> 3);
    if (found != kind) out.truncate(start);
    kind = found;
    read_list(kind, list.body, out);
  }
}

}  // namespace

Entry read_unusual_entry(Bytes body) {
  Entry entry{{}, body};
  bool has_value = false;
  for (WireReader fields(body); fields.more();) {
    const Field field = fields.next();
    if (field.tag == kField1) {
      entry.key = field.body;
    } else if (field.tag == kField2) {
      has_value = true;
    } else {
      entry.known = false;
    }
  }
  if (!has_value && is_nested_entry(entry.key)) entry.known = false;
  return entry;
}

bool is_feature_lists(Bytes message) {
  try {
    for (WireReader entries(message); entries.more();) {
      if (const Field field = entries.next(); field.tag == kField1) read_entry(field.body);
    }
    return true;
  } catch (const Fault&) {
    return false;
  }
}

Kind read_feature(Bytes feature, Buffer& out) {
  Kind kind = Kind::kNone;
  merge_feature(feature, out.size(), kind, out);
  return kind;
}

Kind read_feature(const Entry& entry, Buffer& out) {
  Kind kind = Kind::kNone;
  const size_t start = out.size();
  for (WireReader fields(entry.body); fields.more();) {
    const Field field = fields.next();
    if (field.tag == kField2) merge_feature(field.body, start, kind, out);
  }
  return kind;
}

bool try_read_packed_varints(Bytes packed, Buffer& out) {
  if (packed.empty()) return true;
  if (packed.back() >= 0x80) return false;
  // Each pass takes up to 64 bytes and first marks where every varint in them ends, so that no
  // value has to wait for the length of the one before it.
  const size_t start = out.size();
  uint8_t window[8 + 64] = {};
  uint8_t* const bytes = window + 8;
  while (!packed.empty()) {
    const size_t size = std::min<size_t>(packed.size(), 64);
    std::memcpy(bytes, packed.data(), size);
    uint64_t ends = 0;
    for (size_t i = 0; i < 64; i += 8) {
      ends |= ((~load<uint64_t>(bytes + i) & kContinuationBits) * 0x0002040810204081 >> 56) << i;
    }
    ends &= UINT64_MAX >> (64 - size);
    uint8_t* to = out.room(8 * size);
    size_t at = 0, longest = ends == 0 ? SIZE_MAX : 0;
    for (; ends != 0; ends &= ends - 1, to += 8) {
      const size_t end = static_cast<size_t>(std::countr_zero(ends)) + 1, length = end - at;
      if (length <= 8) [[likely]] {
        store(to, pack_septets(load<uint64_t>(bytes + end - 8) >> (64 - 8 * length)));
      } else {
        const uint64_t top = (bytes[at + 8] & 0x7F) | (length > 9 ? bytes[at + 9] << 7 : 0);
        store(to, pack_septets(load<uint64_t>(bytes + at)) | top << 56);
        longest = std::max(longest, length);
      }
      at = end;
    }
    out.end_at(to);
    if (longest > kLongestVarint) {
      out.truncate(start);
      return false;
    }
    packed = packed.subspan(at);
  }
  return true;
}

}  // namespace recmill
