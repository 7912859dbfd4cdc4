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
  const size_t size = rows ? held.bytes.size() / rows : 0;
  std::vector<Bytes> items;
  for (size_t row = 0; row < rows; ++row) items.push_back(held.bytes.subspan(row * size, size));
  return {std::move(items), held.owner, Spans::kUnframed, rows * size};
}

Spans concat(const std::vector<const Spans*>& parts) {
  nb::list owners;
  size_t count = 0;
  Spans::Framing framing = Spans::kFramed;
  std::optional<size_t> size = 0;
  for (const Spans* part : parts) {
    if (!part) throw nb::type_error("expected Spans");
    count += part->items.size();
    framing = std::min(framing, part->framing);
    const std::optional<size_t> more = part->size_if_known();
    size = size && more ? std::optional(*size + *more) : std::nullopt;
    owners.append(part->owner);
  }
  std::vector<Bytes> items;
  items.reserve(count);
  for (const Spans* part : parts) items.insert(items.end(), part->items.begin(), part->items.end());
  return {std::move(items), std::move(owners), framing, size};
}

Spans take(const Spans& spans, const Int64s& rows) {
  const std::span<const Bytes> all = spans.items;
  std::vector<Bytes> items(rows.size());
  Bytes* to = items.data();
  size_t size = 0;
  for (int64_t row : rows) {
    if (static_cast<size_t>(row) >= all.size()) throw nb::index_error("row outside the spans");
    size += (*to++ = all[row]).size();
  }
  return {std::move(items), spans.owner, std::min(spans.framing, Spans::kFramed), size};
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
  const bool is_framed = spans.framing != Spans::kUnframed;
  if (is_framed) {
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
      [&] { return is_framed ? join_pieces(runs) : frame_payloads(spans.items).buffer; }));
}

}  // namespace

Spans Spans::slice(size_t start, size_t stop) const {
  if (start > stop || stop > items.size()) throw nb::index_error("slice outside the spans");
  Spans part = *this;
  part.items = items.subspan(start, stop - start);
  part.size_.reset();
  return part;
}

std::optional<size_t> Spans::size_if_known() const {
  if (framing != kOneRun || items.empty()) return size_;
  const auto with_frames = items.back().data() + items.back().size() - items.front().data();
  return static_cast<size_t>(with_frames) - kFrameSize * (items.size() - 1);
}

size_t Spans::total_size() const {
  if (const auto known = size_if_known()) return *known;
  size_t total = 0;
  for (Bytes item : items) total += item.size();
  return *(size_ = total);
}

Spans to_spans(Frames&& frames) {
  std::vector<Bytes> payloads = frames.payloads();
  return {std::move(payloads), own(new Buffer(std::move(frames.buffer))), Spans::kOneRun};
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
      .def_prop_ro("nbytes", &Spans::total_size)
      .def("take", &take, "rows"_a)
      .def("slice", &Spans::slice, "start"_a, "stop"_a)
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
  nb::class_<ShortStrings>(module, "ShortStrings", "Only `slice_columns` makes objects of them.");
  module.def("string_array", &string_array, "items"_a,
             nb::sig("def string_array(items: list[object]) -> NDArray[numpy.object_] | None"),
             "The items as an array of objects, or None unless each is exactly bytes or str.");
}

}  // namespace recmill::glue
