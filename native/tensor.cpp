#include "tensor.h"

#include <algorithm>

#include "example.h"

namespace recmill {
namespace {

constexpr size_t kMostDimensions = 32;

struct Layout {
  size_t size = 0;     // of an element; 0 for a dtype that arrays cannot hold
  uint32_t field = 0;  // the typed list that may stand in for the raw content
  WireType wire = kVarint;
};

Layout layout_of(int dtype) {
  switch (dtype) {
    case 1: return {4, 5, kFixed32};
    case 2: return {8, 6, kFixed64};
    case 3: return {4, 7};
    case 4:
    case 6: return {1, 7};
    case 5:
    case 17: return {2, 7};
    case kStringDtype: return {sizeof(Bytes), 8, kDelimited};
    case 8: return {8, 9, kFixed32};
    case 9: return {8, 10};
    case 10: return {1, 11};
    case 14:
    case 19: return {2, 13};
    case 18: return {16, 12, kFixed64};
    case 22: return {4, 16};
    case 23: return {8, 17};
    default: return {};
  }
}

struct Header {
  TensorType type;
  Bytes content;
  uint64_t size = 0;  // of all elements in memory; UINT64_MAX if that overflows
  size_t strings = 0;
  bool has_shape = false, has_other_fields = false;
};

void read_shape(Bytes message, Header& header) {
  header.has_shape = true;
  for (WireReader dimensions(message); dimensions.more();) {
    const Field dimension = dimensions.next();
    if (dimension.tag == make_tag(3, kVarint) && dimension.number != 0)
      malformed();  // unknown rank
    if (dimension.tag != kField2) {
      header.has_other_fields = true;
      continue;
    }
    int64_t size = 0;
    for (WireReader fields(dimension.body); fields.more();) {
      const Field field = fields.next();
      if (field.tag == make_tag(1, kVarint)) size = static_cast<int64_t>(field.number);
    }
    if (size < 0 || header.type.shape.size() == kMostDimensions) malformed();
    header.type.shape.push_back(size);
  }
}

Header read_header(Bytes message) {
  Header header;
  for (WireReader fields(message); fields.more();) {
    const Field field = fields.next();
    switch (field.tag) {
      case make_tag(1, kVarint): header.type.dtype = static_cast<int>(field.number); break;
      case kField2: read_shape(field.body, header); break;
      case make_tag(4, kDelimited): header.content = field.body; break;
      case make_tag(8, kDelimited): ++header.strings; break;
      default: header.has_other_fields = true;
    }
  }
  header.size = layout_of(header.type.dtype).size;
  if (header.size == 0) malformed();
  // Dimensions beside a zero count too: NumPy refuses a shape whose other sizes overflow.
  bool empty = false;
  for (int64_t dimension : header.type.shape) {
    empty |= dimension == 0;
    const auto factor = static_cast<uint64_t>(std::max<int64_t>(dimension, 1));
    if (__builtin_mul_overflow(header.size, factor, &header.size) || header.size > INT64_MAX) {
      header.size = INT64_MAX;
      return header;
    }
  }
  if (empty) header.size = 0;
  return header;
}

// The elements of a typed list, which may be fewer than the shape asks for.
Buffer read_typed_list(Bytes message, int dtype) {
  const Layout layout = layout_of(dtype);
  Buffer items;
  for (WireReader fields(message); fields.more();) {
    const Field field = fields.next();
    const bool single = field.tag == make_tag(layout.field, layout.wire);
    if (!single && field.tag != make_tag(layout.field, kDelimited)) continue;
    if (layout.wire == kDelimited) {
      items.push(field.body);
    } else if (layout.wire != kVarint) {
      items.append(field.body);
    } else if (single) {
      items.push(field.number);
    } else {
      read_packed_varints(field.body, items);
    }
  }
  if (layout.wire == kVarint) {
    uint8_t* to = items.data();
    for (uint64_t number : items.items<uint64_t>()) {
      if (dtype == 10) number = number != 0;
      to = copy_bytes(to, {reinterpret_cast<const uint8_t*>(&number), layout.size});
    }
    items.end_at(to);
  }
  if (items.size() % layout.size != 0) malformed();
  return items;
}

// As TensorFlow does: the last element fills the rest, and zeros fill an empty list.
void append_filled(const Buffer& items, size_t element, size_t size, Buffer& out) {
  if (items.size() > size)
    throw Fault{"tensor_size", "", static_cast<int64_t>(size), static_cast<int64_t>(items.size())};
  if (size == 0) return;
  uint8_t* const start = out.extend(size);
  if (items.size() == 0) {
    std::memset(start, 0, size);
    return;
  }
  uint8_t* at = copy_bytes(start, items.bytes());
  const uint8_t* const last = at - element;
  while (at != start + size) {
    at = copy_bytes(at, {last, static_cast<size_t>(std::min(at - last, start + size - at))});
  }
}

}  // namespace

std::optional<TensorType> strict_tensor_type(Bytes message) {
  if (message.size() < 4 || message[0] != make_tag(1, kVarint) || message[2] != kField2) return {};
  try {
    const Header header = read_header(message);
    const bool whole = header.type.dtype == kStringDtype
                           ? header.content.empty() && header.strings * sizeof(Bytes) == header.size
                           : header.strings == 0 && header.content.size() == header.size;
    if (whole && header.has_shape && !header.has_other_fields) return header.type;
  } catch (const Fault&) {
  }
  return {};
}

TensorType read_tensor(Bytes message, int dtype, const std::vector<int64_t>* shape,
                       size_t max_bytes, Buffer& out) {
  const Header header = read_header(message);
  const TensorType& type = header.type;
  const auto size = static_cast<int64_t>(header.size);
  if (dtype != 0 && dtype != type.dtype) throw Fault{"tensor_dtype", "", dtype, type.dtype};
  if (header.size > max_bytes)
    throw Fault{"tensor_limit", "", static_cast<int64_t>(max_bytes), size};
  if (shape && *shape != type.shape) {
    std::string found;
    for (int64_t dimension : type.shape) found += std::to_string(dimension) + " ";
    throw Fault{"tensor_shape", found};
  }
  if (header.content.empty()) {
    append_filled(read_typed_list(message, type.dtype), layout_of(type.dtype).size, header.size,
                  out);
  } else if (type.dtype == kStringDtype) {
    malformed();
  } else if (header.content.size() == header.size) {
    out.append(header.content);
  } else {
    throw Fault{"tensor_size", "", size, static_cast<int64_t>(header.content.size())};
  }
  return type;
}

}  // namespace recmill
