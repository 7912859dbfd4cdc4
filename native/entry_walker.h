// The quick way through a map of features, for entries in the usual form: a key, then one value.
#pragma once

#include <algorithm>
#include <vector>

#include "example.h"

namespace recmill {

// Records mostly list their keys in the same order, so the walker remembers the last order it
// learnt and checks each entry against that with a few word comparisons, before any look-up.
class EntryWalker {
 public:
  // Calls `visit(number_of(key), feature)` for each entry. Returns false, perhaps midway, at an
  // entry in any other form. `number_of` must always give a key the same number.
  template <class NumberOf, class Visit>
  bool walk(Bytes map, NumberOf&& number_of, Visit&& visit) {
    const bool learns = walks_++ % kWalksPerLesson == 0;
    if (learns) guesses_.clear();
    const Guess* guess = guesses_.data();
    const Guess* guesses_end = guess + guesses_.size();
    const uint8_t* at = map.data();
    const uint8_t* const end = at + map.size();
    while (at != end) {
      for (; guess != guesses_end && guess->matches(at, end); ++guess) {
        const uint8_t* const feature = at + guess->head_size;
        at += 2 + size_t{at[1]};
        visit(guess->number, Bytes{feature, at});
      }
      if (at == end) break;
      Bytes key, feature;
      if (!split(at, end, key, feature)) return false;
      at = feature.data() + feature.size();
      const size_t number = number_of(key);
      if (guess != guesses_end) guess = guess->number == number ? guess + 1 : guesses_end;
      if (learns && guesses_.size() < kMostGuesses) guesses_.emplace_back(key, number);
      visit(number, feature);
    }
    return true;
  }

 private:
  static constexpr size_t kWalksPerLesson = 256;
  static constexpr size_t kMostGuesses = 4096;

  // The head of a short entry, 0A size 0A key_size key 12 value_size, as four words that overlap.
  struct Guess {
    Guess(Bytes key, size_t key_number) : number(key_number) {
      if (key.size() < 5 || key.size() > 26) return;
      head_size = key.size() + 6;
      uint8_t head[32] = {kField1, 0, kField1, static_cast<uint8_t>(key.size())};
      *copy_bytes(head + 4, key) = kField2;
      second_at = std::min<size_t>(8, head_size - 9);
      third_at = std::min<size_t>(16, head_size - 9);
      first = load<uint64_t>(head);
      second = load<uint64_t>(head + second_at);
      third = load<uint64_t>(head + third_at);
      last = load<uint64_t>(head + head_size - 8) - (uint64_t{head_size - 2} << 56);
    }

    bool matches(const uint8_t* at, const uint8_t* end) const {
      const auto left = static_cast<size_t>(end - at);
      if (left < head_size) return false;
      const uint64_t size = at[1];
      const uint64_t difference = ((load<uint64_t>(at) & kWithoutSize) ^ first) |
                                  (load<uint64_t>(at + second_at) ^ second) |
                                  (load<uint64_t>(at + third_at) ^ third) |
                                  (load<uint64_t>(at + head_size - 8) ^ (last + (size << 56)));
      return difference == 0 && size + 2 >= head_size && size + 2 <= std::min<size_t>(left, 129);
    }

    static constexpr uint64_t kWithoutSize = ~uint64_t{0xFF00};
    uint64_t first = 0, second = 0, third = 0, last = 0;
    size_t head_size = SIZE_MAX;  // so that a key of another size never matches
    size_t second_at = 0, third_at = 0;
    size_t number;
  };

  static bool split(const uint8_t* at, const uint8_t* end, Bytes& key, Bytes& feature) {
    const auto left = static_cast<size_t>(end - at);
    const uint32_t head = left >= 4 ? load<uint32_t>(at) : 0;
    const size_t size = head >> 8 & 0xFF, key_size = head >> 24;
    if ((head & 0x00FF80FF) == 0x000A000A && size + 2 <= left && key_size + 4 <= size &&
        load<uint16_t>(at + 4 + key_size) == (kField2 | (size - key_size - 4) << 8)) [[likely]] {
      key = {at + 4, key_size};
      feature = {at + 6 + key_size, size - key_size - 4};
      return true;
    }
    const Field entry = WireReader({at, left}).next();
    WireReader fields(entry.body);
    if (entry.tag != kField1 || !fields.more()) return false;
    const Field first = fields.next();
    if (first.tag != kField1 || !fields.more()) return false;
    const Field second = fields.next();
    key = first.body;
    feature = second.body;
    return second.tag == kField2 && !fields.more();
  }

  std::vector<Guess> guesses_;
  size_t walks_ = 0;
};

// The map of a record that is one map of features and nothing else.
inline bool is_plain_example(Bytes record, Bytes& map) {
  WireReader top(record);
  if (!top.more()) return false;
  const Field field = top.next();
  map = field.body;
  return field.tag == kField1 && !top.more();
}

// Whether a Feature is one short run of packed numbers, or one short byte string, of this kind. If
// so, the values follow its four bytes of header.
inline bool is_short_feature(Bytes feature, Kind kind) {
  const size_t size = feature.size() - 4;
  return size < 124 && load<uint32_t>(feature.data()) ==
                           (kind_tag(kind) | 2 << 8 | kField1 << 16) + size * 0x01000100;
}

// Narrows a message to the value of its only field. False unless that is delimited by this tag.
inline bool enter_only_field(Bytes& message, uint8_t tag) {
  if (message.empty() || message[0] != tag) return false;
  size_t size = 0;
  for (size_t at = 1; at < std::min<size_t>(message.size(), 6); ++at) {
    size |= size_t{message[at] & 0x7Fu} << 7 * (at - 1);
    if (message[at] >= 0x80) continue;
    message = message.subspan(at + 1);
    return size == message.size();
  }
  return false;
}

// Narrows a Feature to its only byte string, or its only run of packed numbers.
inline bool enter_only_run(Bytes& feature, Kind kind) {
  return enter_only_field(feature, kind_tag(kind)) && enter_only_field(feature, kField1);
}

// Reads a Feature of one integer of up to eight bytes. It must lie inside an entry, whose header
// makes the eight bytes that end with it readable.
inline bool read_short_int(Bytes feature, uint64_t& value) {
  const size_t size = feature.size() - 4;
  if (size - 1 >= 8 || !is_short_feature(feature, Kind::kInt64)) return false;
  const size_t spare = 64 - 8 * size;
  const uint64_t word = load<uint64_t>(feature.data() + feature.size() - 8) >> spare;
  value = pack_septets(word);
  return (word & kContinuationBits) == (kContinuationBits >> 8) >> spare;
}

}  // namespace recmill
