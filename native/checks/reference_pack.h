// Packing, an item at a time, to compare pack.cpp with.
#pragma once

#include <stdexcept>

#include "pack.h"
#include "reference.h"

namespace recmill::checks {

// The result, or nothing if the arguments are refused.
template <class Work>
auto unless_refused(Work&& work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

inline void check_first_fit(std::span<const int64_t> sizes, int64_t length, size_t group) {
  const auto found = unless_refused([&] { return first_fit(sizes, length, group); });
  const auto fits = [&](int64_t size) { return 0 <= size && size <= length; };
  REQUIRE(found.has_value() == (group > 0 && std::ranges::all_of(sizes, fits)));
  if (!found) return;
  std::vector<int64_t> used, expected;
  for (size_t i = 0, first = 0; i < sizes.size(); ++i) {
    if (i % group == 0) first = used.size();
    size_t row = first;
    while (row < used.size() && sizes[i] > length - used[row]) ++row;
    if (sizes[i] && row == used.size()) used.push_back(0);
    if (sizes[i]) used[row] += sizes[i];
    expected.push_back(static_cast<int64_t>(row));
  }
  REQUIRE(std::ranges::equal(found->items<int64_t>(), expected));
}

// Returns whether the arguments were sound. `item_size` is not 0.
inline bool check_pack(const PackedShape& shape, std::span<const Bytes> tables, size_t item_size,
                       std::span<const int64_t> sources, std::span<const int64_t> starts) {
  std::string items;
  std::vector<int32_t> segments, positions;
  bool fits_rows = true, fits_tables = true;
  const auto is_within = [](int64_t number, size_t most) {
    return number >= 0 && static_cast<size_t>(number) <= most;
  };
  for (size_t row = 0, piece = 0; row < shape.counts.size() && fits_rows; ++row) {
    const size_t end = (row + 1) * shape.length;
    fits_rows = is_within(shape.counts[row], shape.sizes.size() - piece);
    for (int32_t segment = 1; fits_rows && segment <= shape.counts[row]; ++segment, ++piece) {
      const int64_t size = shape.sizes[piece], start = starts[piece];
      if (!(fits_rows = is_within(size, end - segments.size()))) break;
      for (int32_t position = 0; position < size; ++position) {
        segments.push_back(segment);
        positions.push_back(position);
      }
      fits_tables &= static_cast<size_t>(sources[piece]) < tables.size();
      if (!fits_tables) continue;
      const Bytes table = tables[sources[piece]];
      fits_tables = is_within(start, table.size()) && (start + size) * item_size <= table.size();
      if (fits_tables) items += as_string(table.subspan(start * item_size, size * item_size));
    }
    items.resize(end * item_size), segments.resize(end), positions.resize(end);
  }
  const auto numbers = unless_refused([&] { return number_pieces(shape); });
  REQUIRE(numbers.has_value() == fits_rows);
  REQUIRE(!numbers || (std::ranges::equal(numbers->segments.items<int32_t>(), segments) &&
                       std::ranges::equal(numbers->positions.items<int32_t>(), positions)));
  const auto packed =
      unless_refused([&] { return pack_items(shape, tables, item_size, sources, starts); });
  REQUIRE(packed.has_value() == (fits_rows && fits_tables));
  REQUIRE(!packed || as_string(packed->bytes()) == items);
  return packed.has_value();
}

}  // namespace recmill::checks
