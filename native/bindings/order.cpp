#include "order.h"

#include "gather.h"
#include "glue.h"

namespace recmill::glue {
namespace {

Array<int64_t> permuted(const Int64s& positions, uint64_t size, uint64_t key) {
  Buffer out(8 * positions.size());
  without_gil([&] { permute(as_span(positions), size, key, out.items<int64_t>().data()); });
  return to_array<int64_t>(std::move(out));
}

Array<uint64_t> derived_keys(uint64_t key, const Int64s& positions) {
  Buffer out(8 * positions.size());
  uint64_t* to = out.items<uint64_t>().data();
  for (int64_t position : as_span(positions))
    *to++ = derive_key(key, static_cast<uint64_t>(position));
  return to_array<uint64_t>(std::move(out));
}

Array<uint8_t> gathered(nb::handle table, size_t row_size, const Int64s& rows) {
  const View view(table);
  return to_array<uint8_t>(
      without_gil([&] { return gather_rows(view.bytes(), row_size, as_span(rows)); }));
}

}  // namespace

void bind_order(nb::module_& module) {
  module.def("permute", &permuted, "positions"_a, "size"_a, "key"_a);
  module.def("derive_key", &derive_key, "key"_a, "index"_a);
  module.def("derive_keys", &derived_keys, "key"_a, "positions"_a);
  module.def("gather_rows", &gathered, "table"_a, "row_size"_a, "rows"_a);
}

}  // namespace recmill::glue
