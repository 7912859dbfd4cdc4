// A column's short strings, back to back. Their objects cost far less if the thread that will free
// them makes them, a batch at a time, than if a decoding thread does.
#pragma once

#include <optional>

#include "glue.h"

namespace recmill::glue {

class ShortStrings {
 public:
  // Nothing for long strings, nor for text that might not decode. Needs no GIL.
  static std::optional<ShortStrings> pack(std::span<const Bytes> items, bool text);

  size_t nbytes() const { return bytes_.size() + bounds_.size() + numbers_.size(); }
  nb::object to_object_array(size_t start, size_t stop);

 private:
  void clear(size_t count, size_t size);
  uint32_t append(Bytes item);  // returns its number
  bool try_numbering(std::span<const Bytes> items);

  Buffer bytes_, bounds_;
  Buffer numbers_;                  // of each row's string, if many repeat
  std::vector<nb::object> shared_;  // by those numbers
  size_t rows_ = 0;
  bool is_text_ = false;
};

}  // namespace recmill::glue
