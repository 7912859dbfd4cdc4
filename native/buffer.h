// Growable, uninitialised, 64-byte aligned memory. Large blocks are recycled, because faulting in
// fresh pages costs more than decoding into them.
#pragma once

#include <utility>

#include "bytes.h"

namespace recmill {

class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) { extend(size); }
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  uint8_t* data() const { return data_; }
  uint8_t* end() const { return data_ + size_; }
  size_t size() const { return size_; }
  Bytes bytes() const { return {data_, size_}; }

  template <class T>
  std::span<T> items() const {
    return {reinterpret_cast<T*>(data_), size_ / sizeof(T)};
  }

  // Makes room for `more` bytes and returns where they go; `end_at` then keeps what was written.
  uint8_t* room(size_t more) {
    if (more > capacity_ - size_) [[unlikely]]
      grow(more);
    return end();
  }
  void end_at(const uint8_t* end) { size_ = static_cast<size_t>(end - data_); }

  uint8_t* extend(size_t more) {
    uint8_t* at = room(more);
    size_ += more;
    return at;
  }
  void append(Bytes bytes) { copy_bytes(extend(bytes.size()), bytes); }
  template <class T>
  void push(const T& value) {
    store(extend(sizeof value), value);
  }
  void truncate(size_t size) { size_ = size; }

 private:
  void grow(size_t more);
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// The product, or std::bad_alloc if no buffer could hold it.
size_t checked_size(size_t count, size_t item_size);

}  // namespace recmill
