// What RangeScanner must find, worked out from the whole file in memory.
#pragma once

#include "range_scanner.h"
#include "reference.h"

namespace recmill::checks {

class TemporaryFile {
 public:
  explicit TemporaryFile(Bytes content) : descriptor_(mkstemp(path_.data())) {
    REQUIRE(write(descriptor_, content.data(), content.size()) == std::ssize(content));
  }
  ~TemporaryFile() {
    close(descriptor_);
    unlink(path_.c_str());
  }

  FileVersion version() const { return {path_, lseek(descriptor_, 0, SEEK_END), {}}; }
  void cut(int64_t size) const { REQUIRE(ftruncate(descriptor_, size) == 0); }

 private:
  std::string path_ = "/tmp/recmill-test-XXXXXX";
  int descriptor_;
};

struct RangeQuery {
  size_t start, stop, capacity;
  bool is_at_frame;
};

// `file` is all that the scanner may read. Returns how many records the range has.
inline size_t check_range(const RangeScanner& scanner, Bytes file, uint64_t max_length,
                          RangeQuery query) {
  const auto [start, stop, capacity, is_at_frame] = query;
  const auto length_at = [&](size_t at) -> std::optional<uint64_t> {
    if (at + kHeaderSize > file.size() || !header_is_sound(&file[at])) return std::nullopt;
    return load<uint64_t>(&file[at]);
  };
  size_t first = start;
  while (!is_at_frame && first < stop && length_at(first).value_or(0) - 1 >= UINT32_MAX) ++first;

  const ScannedRange found = scanner.scan(start, stop, capacity, is_at_frame);
  size_t at = first, count = 0, largest = 0;
  for (; at < stop; ++count) {
    const uint64_t length = length_at(at).value_or(UINT64_MAX);
    if (length > max_length || at + kFrameSize + length > file.size()) break;
    const size_t end = at + kFrameSize + length;
    if (end - start > std::max(capacity, kFrameSize) && (count || !is_at_frame)) break;
    const Bytes payload = file.subspan(at + kHeaderSize, length);
    if (mask_crc(crc32c(payload)) != load<uint32_t>(&file[end - kFooterSize])) break;
    REQUIRE(count < found.payloads.size() && std::ranges::equal(found.payloads[count], payload));
    largest = std::max(largest, end - std::exchange(at, end));
  }
  REQUIRE(found.payloads.size() == count && found.largest_frame == largest);
  REQUIRE(!count || (found.start == int64_t(first) && found.end == int64_t(at)));
  REQUIRE(count || found.start == found.end);
  return count;
}

// A skim may stop early, where the system cannot say what is cached.
inline void check_skim(const RangeScanner& scanner, Bytes file, uint64_t max_length, size_t most) {
  const std::vector<int64_t> bounds = scanner.skim(0, most);
  REQUIRE(!bounds.empty() && bounds.front() == 0 && bounds.size() <= most + 1);
  for (size_t i = 1; i < bounds.size(); ++i) {
    const auto at = static_cast<size_t>(bounds[i - 1]), end = static_cast<size_t>(bounds[i]);
    REQUIRE(at + kFrameSize <= end && end <= file.size() && header_is_sound(&file[at]));
    const uint64_t length = load<uint64_t>(&file[at]);
    REQUIRE(length == end - at - kFrameSize && length <= max_length);
  }
}

}  // namespace recmill::checks
