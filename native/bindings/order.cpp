#include "order.h"

#include <deque>
#include <numeric>

#include "gather.h"
#include "glue.h"
#include "pack.h"

namespace recmill::glue {
namespace {

Array<int64_t> count_up(int64_t start, int64_t stop) {
  Buffer out(checked_size(stop > start ? uint64_t(stop) - uint64_t(start) : 0, 8));
  const std::span numbers = out.items<int64_t>();
  std::iota(numbers.begin(), numbers.end(), start);
  return to_array<int64_t>(std::move(out));
}

Array<int64_t> permuted(const Int64s& positions, uint64_t size, uint64_t key) {
  Buffer out(8 * positions.size());
  without_gil([&] { permute(positions, size, key, out.items<int64_t>().data()); });
  return to_array<int64_t>(std::move(out));
}

Array<uint64_t> derived_keys(uint64_t key, const Int64s& positions) {
  Buffer out(8 * positions.size());
  uint64_t* to = out.items<uint64_t>().data();
  for (int64_t position : positions) *to++ = derive_key(key, static_cast<uint64_t>(position));
  return to_array<uint64_t>(std::move(out));
}

Array<uint8_t> gathered(nb::handle table, size_t row_size, const Int64s& rows) {
  const View view(table);
  return to_array<uint8_t>(without_gil([&] { return gather_rows(view.bytes(), row_size, rows); }));
}

Array<uint8_t> packed(const nb::list& tables, size_t item_size, size_t length, const Int64s& counts,
                      const Int64s& sources, const Int64s& starts, const Int64s& sizes) {
  std::deque<View> views;
  std::vector<Bytes> bytes;
  for (nb::handle table : tables) bytes.push_back(views.emplace_back(table).bytes());
  const PackedShape shape{counts, sizes, length};
  return to_array<uint8_t>(
      without_gil([&] { return pack_items(shape, bytes, item_size, sources, starts); }));
}

nb::typed<nb::tuple, Array<uint8_t>, Array<uint8_t>> numbered(size_t length, const Int64s& counts,
                                                              const Int64s& sizes) {
  PieceNumbers numbers = without_gil([&] { return number_pieces({counts, sizes, length}); });
  return nb::make_tuple(to_array<uint8_t>(std::move(numbers.segments)),
                        to_array<uint8_t>(std::move(numbers.positions)));
}

Array<int64_t> fitted(const Int64s& sizes, int64_t length, size_t group) {
  return to_array<int64_t>(without_gil([&] { return first_fit(sizes, length, group); }));
}

}  // namespace

void bind_order(nb::module_& module) {
  module.def("count_up", &count_up, "start"_a, "stop"_a,
             "As `np.arange`, which costs far more when the cache is cold.");
  module.def("permute", &permuted, "positions"_a, "size"_a, "key"_a);
  module.def("derive_key", &derive_key, "key"_a, "index"_a);
  module.def("derive_keys", &derived_keys, "key"_a, "positions"_a);
  module.def("gather_rows", &gathered, "table"_a, "row_size"_a, "rows"_a);
  module.def("pack_items", &packed, "tables"_a, "item_size"_a, "length"_a, "counts"_a, "sources"_a,
             "starts"_a, "sizes"_a);
  module.def("number_pieces", &numbered, "length"_a, "counts"_a, "sizes"_a);
  module.def("first_fit", &fitted, "sizes"_a, "length"_a, "group"_a);
}

}  // namespace recmill::glue
