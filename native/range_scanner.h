// Reading and checking the records in ranges of one local file, on several threads at once.
#pragma once

#include "framing.h"
#include "open_file.h"

namespace recmill {

// Sound frames, back to back.
struct ScannedRange {
  Buffer buffer;
  std::vector<Bytes> payloads;
  int64_t base = 0;            // where the buffer begins in the file
  int64_t start = 0, end = 0;  // where the frames do
  size_t largest_frame = 0;
};

class RangeScanner {
 public:
  // Keeps the file open. Nothing from `end` on is read.
  RangeScanner(FileVersion file, int64_t end, uint64_t max_length)
      : version_(std::move(file)), file_(version_), end_(end), max_length_(max_length) {}

  // The frames that begin from `start` up to `stop`, as far as they are sound and end within
  // `capacity` bytes of `start`. Unless `is_at_frame`, the first is a guess: whatever looks like a
  // header, even in a payload. With it, the first frame may have any size.
  ScannedRange scan(int64_t start, int64_t stop, size_t capacity, bool is_at_frame) const;

  // The bounds of up to `most` frames from `start` on, by their headers alone. It stops at a header
  // that is not in the page cache, and at any frame that `scan` would refuse for its header.
  std::vector<int64_t> skim(int64_t start, size_t most) const;

 private:
  void read_up_to(size_t size, ScannedRange& range) const;
  bool read_long_frame(size_t start, size_t length, ScannedRange& range) const;

  const FileVersion version_;
  const OpenFile file_;
  const int64_t end_;
  const uint64_t max_length_;
};

}  // namespace recmill
