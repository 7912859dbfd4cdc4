#include "short_strings.h"

#include "recent_strings.h"
#include "string_objects.h"

namespace recmill::glue {

constexpr size_t kMostShortAverage = 256;

std::optional<ShortStrings> ShortStrings::pack(std::span<const Bytes> items, bool text) {
  size_t total = 0;
  for (Bytes item : items) total += item.size();
  if (total > std::min<size_t>(kMostShortAverage * items.size(), UINT32_MAX)) return {};
  ShortStrings packed;
  packed.rows_ = items.size(), packed.is_text_ = text;
  if (!packed.try_numbering(items)) {
    packed.numbers_ = {};
    packed.clear(items.size(), total);
    for (size_t i = 0; i < items.size(); ++i) {
      prefetch_ahead(items, i);
      packed.append(items[i]);
    }
  }
  uint8_t high_bits = 0;
  for (uint8_t byte : text ? packed.bytes_.bytes() : Bytes{}) high_bits |= byte;
  if (high_bits & 0x80) return {};
  return packed;
}

void ShortStrings::clear(size_t count, size_t size) {
  bytes_.truncate(0), bounds_.truncate(0);
  bytes_.room(size + 1), bounds_.room(sizeof(uint32_t) * (count + 1));
  bounds_.push(uint32_t{0});
}

uint32_t ShortStrings::append(Bytes item) {
  bytes_.append(item);
  bounds_.push(static_cast<uint32_t>(bytes_.size()));
  return static_cast<uint32_t>(bounds_.items<uint32_t>().size() - 2);
}

bool ShortStrings::try_numbering(std::span<const Bytes> items) {
  RecentStrings<uint32_t> recent(items.size());
  clear(0, 0);
  numbers_.extend(sizeof(uint32_t) * items.size());
  const std::span numbers = numbers_.items<uint32_t>();
  for (size_t i = 0; i < items.size() && recent.is_looking(); ++i) {
    prefetch_ahead(items, i);
    numbers[i] = recent.find_or_make(items[i], [&] { return append(items[i]); });
  }
  return recent.is_looking();
}

nb::object ShortStrings::to_object_array(size_t start, size_t stop) {
  if (start > stop || stop > rows_) throw nb::index_error("slice outside the strings");
  const std::span bounds = bounds_.items<uint32_t>(), numbers = numbers_.items<uint32_t>();
  const auto make = [&](size_t number) {
    const size_t size = bounds[number + 1] - bounds[number];
    return make_object(bytes_.data() + bounds[number], size, is_text_);
  };
  const auto share = [&](size_t number) {
    if (!shared_[number].is_valid()) shared_[number] = nb::steal(make(number));
    return Py_NewRef(shared_[number].ptr());
  };
  if (!numbers.empty()) shared_.resize(bounds.size() - 1);
  const ObjectArray objects(stop - start);
  for (size_t row = start; row < stop; ++row) {
    PyObject* const object = numbers.empty() ? make(row) : share(numbers[row]);
    Py_XDECREF(std::exchange(objects.slots[row - start], object));
  }
  return objects.array;
}

}  // namespace recmill::glue
