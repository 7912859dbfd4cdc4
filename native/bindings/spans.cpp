#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "gather.h"
#include "glue.h"
#include "short_strings.h"
#include "string_objects.h"

namespace recmill::glue {
namespace {

Spans from_rows(nb::handle buffer, size_t rows) {
  const Held held(buffer);
  Spans spans{{}, held.owner};
  for (size_t row = 0; row < rows; ++row) {
    const size_t size = held.bytes.size() / rows;
    spans.items.push_back(held.bytes.subspan(row * size, size));
  }
  return spans;
}

Spans concat(const std::vector<const Spans*>& parts) {
  Spans joined{{}, {}, true};
  nb::list owners;
  size_t count = 0;
  for (const Spans* part : parts) {
    if (!part) throw nb::type_error("expected Spans");
    count += part->items.size();
  }
  joined.items.reserve(count);
  for (const Spans* part : parts) {
    joined.items.insert(joined.items.end(), part->items.begin(), part->items.end());
    joined.framed &= part->framed;
    owners.append(part->owner);
  }
  joined.owner = std::move(owners);
  return joined;
}

Spans take(const Spans& spans, const Int64s& rows) {
  Spans taken{{}, spans.owner, spans.framed};
  taken.items.reserve(rows.size());
  for (int64_t row : as_span(rows)) taken.items.push_back(spans.items.at(static_cast<size_t>(row)));
  return taken;
}

Spans slice(const Spans& spans, size_t start, size_t stop) {
  if (start > stop || stop > spans.items.size()) throw nb::index_error("slice outside the spans");
  return {{spans.items.data() + start, spans.items.data() + stop}, spans.owner, spans.framed};
}

Array<int64_t> sizes(const Spans& spans) {
  Buffer out;
  for (Bytes item : spans.items) out.push(item.size());
  return to_array<int64_t>(std::move(out));
}

Array<uint8_t> join(const Spans& spans) {
  return to_array<uint8_t>(without_gil([&] { return join_pieces(spans.items); }));
}

Array<const uint8_t> frames(const Spans& spans) {
  std::vector<Bytes> runs;
  if (spans.framed) {
    for (Bytes item : spans.items) {
      const Bytes frame{item.data() - kHeaderSize, item.size() + kFrameSize};
      if (!runs.empty() && runs.back().data() + runs.back().size() == frame.data()) {
        runs.back() = {runs.back().data(), runs.back().size() + frame.size()};
      } else {
        runs.push_back(frame);
      }
    }
  }
  if (runs.size() == 1) return view_as_array<const uint8_t>(runs[0], spans.owner);
  return to_array<const uint8_t>(without_gil(
      [&] { return spans.framed ? join_pieces(runs) : frame_payloads(spans.items).buffer; }));
}

}  // namespace

Spans to_spans(Frames&& frames) {
  std::vector<Bytes> payloads = frames.payloads();
  return {std::move(payloads), own(new Buffer(std::move(frames.buffer))), true};
}

nb::object to_bytes(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

void bind_spans(nb::module_& module) {
  nb::class_<Spans>(module, "Spans", "Byte strings that are not Python objects yet.")
      .def_static("from_objects", &from_objects, "objects"_a,
                  "Views of bytes-like objects, or of text as UTF-8.")
      .def_static("from_rows", &from_rows, "buffer"_a, "rows"_a,
                  "A contiguous buffer in equal parts.")
      .def_static("concat", &concat, "parts"_a)
      .def("__len__", [](const Spans& spans) { return spans.items.size(); })
      .def_prop_ro("nbytes", &total_size)
      .def("take", &take, "rows"_a)
      .def("slice", &slice, "start"_a, "stop"_a)
      .def("sizes", &sizes)
      .def("join", &join, "The items back to back.")
      .def(
          "join_column",
          [](const Spans& spans, std::optional<size_t> size) {
            return to_array<uint8_t>(without_gil([&] { return join_column(spans.items, size); }));
          },
          "size"_a = nb::none(),
          "The same, for a batch. With `size`, all must have that many bytes.")
      .def("frames", &frames, "The items as a TFRecord file; no copy if they already lie so.")
      .def("to_list", &to_list)
      .def("to_object_array", &to_object_array, "text"_a = false,
           nb::sig("def to_object_array(self, text: bool = False) -> NDArray[numpy.object_]"));
  nb::class_<ShortStrings>(module, "ShortStrings", "Only `slice_columns` makes objects of them.")
      .def_prop_ro("nbytes", &ShortStrings::nbytes);
  module.def("string_array", &string_array, "items"_a,
             nb::sig("def string_array(items: list[object]) -> NDArray[numpy.object_] | None"),
             "The items as an array of objects, or None unless each is exactly bytes or str.");
}

}  // namespace recmill::glue
