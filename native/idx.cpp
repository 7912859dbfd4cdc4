#include "idx.h"

#include <charconv>

#include "framing.h"

namespace recmill {

std::optional<Buffer> parse_idx(Bytes text) {
  const char* at = reinterpret_cast<const char*>(text.data());
  const char* const end = at + text.size();
  const auto more = [&] {
    while (at != end && (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n')) ++at;
    return at != end;
  };
  const auto number = [&](int64_t& value) {
    if (!more()) return false;
    const auto parsed = std::from_chars(at, end, value);
    at = parsed.ptr;
    return parsed.ec == std::errc{};
  };

  Buffer offsets;
  int64_t expected = 0;
  offsets.push(expected);
  while (more()) {
    int64_t offset = 0, size = 0;
    if (!number(offset) || !number(size) || offset != expected || size < int64_t{kFrameSize} ||
        __builtin_add_overflow(offset, size, &expected)) {
      return std::nullopt;
    }
    offsets.push(expected);
  }
  return offsets;
}

}  // namespace recmill
