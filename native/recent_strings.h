// Lets equal short strings share one value, as those of a column of categories can. It stops
// looking once few repeat.
#pragma once

#include <vector>

#include "key_table.h"

namespace recmill {

template <class Value>
class RecentStrings {
 public:
  explicit RecentStrings(size_t count) : slots_(count < kTrial ? 0 : kSlots) {}

  bool is_looking() const { return !slots_.empty(); }

  template <class Make>
  Value find_or_make(Bytes item, Make&& make) {
    if (!is_looking()) return make();
    if (item.size() > KeyWords::kLongestKey) {
      note_miss();
      return make();
    }
    const KeyWords words(item);
    const uint64_t hash = (words.head * 0xD6E8FEB86659FD93 + words.tail) * 0x9E3779B97F4A7C15;
    Slot& slot = slots_[((hash ^ hash >> 32) * 0x9E3779B97F4A7C15) >> (64 - kSlotBits)];
    if (slot.is_used && slot.words == words) {
      ++hits_;
      return slot.value;
    }
    const Value value = make();
    slot = {words, value, true};
    note_miss();
    return value;
  }

 private:
  static constexpr size_t kSlotBits = 10, kSlots = 1 << kSlotBits, kTrial = 256;
  struct Slot {
    KeyWords words;
    Value value = {};
    bool is_used = false;
  };

  void note_miss() {
    if (++misses_ > kTrial + 4 * hits_) slots_.clear();
  }

  std::vector<Slot> slots_;
  size_t hits_ = 0, misses_ = 0;
};

}  // namespace recmill
