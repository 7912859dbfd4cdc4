#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "fault.h"
#include "glue.h"
#include "image/channels.h"
#include "image/exif.h"
#include "image/hsv.h"
#include "image/loops.h"
#include "image/program.h"
#include "image/repeats.h"
#include "jpeg/batch.h"

namespace recmill::glue {
namespace {

using namespace recmill::image;

using Stack = nb::ndarray<nb::ndim<4>, nb::c_contig, nb::device::cpu>;
using Keys = Numbers<uint64_t>;
using Sizes = nb::ndarray<int64_t, nb::shape<-1, 4>, nb::c_contig, nb::device::cpu>;
using Amounts = nb::ndarray<const double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

using Shape = std::array<size_t, 3>;

Layout layout_of(Shape shape, bool is_float, bool is_planar) {
  checked_size(checked_size(checked_size(shape[0], shape[1]), shape[2]), sizeof(float));
  if (is_planar) return {shape[1], shape[2], shape[0], is_float, true};
  return {shape[0], shape[1], shape[2], is_float, false};
}

Layout layout_of(const Stack& stack, bool is_planar) {
  return layout_of({stack.shape(1), stack.shape(2), stack.shape(3)},
                   stack.dtype() == nb::dtype<float>(), is_planar);
}

void run(const Program& program, const Spans& images, Shape shape, bool is_float, bool from_planes,
         const Keys& keys, const Stack& out, bool to_planes) {
  const Layout from = layout_of(shape, is_float, from_planes);
  const Layout to = layout_of(out, to_planes);
  const auto fits = [&](Bytes image) { return image.size() == from.size(); };
  if (images.items.size() != keys.size() || out.shape(0) != keys.size() ||
      !std::all_of(images.items.begin(), images.items.end(), fits)) {
    throw std::invalid_argument("expected an image of the given shape, and a result, for each key");
  }
  ReleaseGil released;
  program.run(images.items, from, keys, static_cast<uint8_t*>(out.data()), to);
}

Array<double> trace(const Program& program, const Int64s& sizes, const Keys& keys) {
  if (sizes.size() != 2 * keys.size()) throw std::invalid_argument("expected a size for each key");
  Buffer out;
  for_each_row(keys.size(), [&](size_t row) {
    out.push(program.trace(static_cast<size_t>(sizes[2 * row]),
                           static_cast<size_t>(sizes[2 * row + 1]), keys[row]));
  });
  return to_array<double>(std::move(out));
}

// A method that appends a step, given its label and then its fields.
template <class Kind, class... Fields>
void add(Program& program, int64_t label, Fields... fields) {
  program.add(Kind{fields...}, label);
}

void add_resize(Program& program, int64_t label, size_t height, size_t width, Sides sides,
                Method method, bool antialias) {
  if (height == 0 || width == 0) throw std::invalid_argument("cannot resize to nothing");
  program.add(Resize{height, width, sides, {method, antialias}}, label);
}

// Returns the rows that it declines and, without `out`, the others' results as bytes. The sizes are
// those of each image and of its result.
std::pair<std::vector<int64_t>, nb::typed<nb::dict, int, Array<uint8_t>>> run_jpegs(
    const Program& program, const Spans& files, const Int64s& rows, size_t channels,
    bool only_upright, const Keys& keys, const Sizes& sizes, const std::optional<Stack>& out,
    bool to_floats, bool to_planes) {
  const size_t count = files.items.size();
  const auto is_row = [&](int64_t row) { return static_cast<size_t>(row) < count; };
  if (keys.size() != count || sizes.shape(0) != count || (out && out->shape(0) != count) ||
      !std::ranges::all_of(rows, is_row)) {
    throw std::invalid_argument("expected a key, sizes and a result for each image");
  }
  std::vector<int64_t> declined;
  std::map<int64_t, Buffer> results;
  without_gil([&] {
    jpeg::BatchDecoder decoder(program, channels, only_upright);
    for (int64_t row : rows) {
      Layout to{};
      const auto place = [&](size_t height, size_t width) {
        to = out ? layout_of(*out, to_planes)
                 : Layout{height, width, channels, to_floats, to_planes};
        return std::pair(out ? static_cast<uint8_t*>(out->data()) + row * to.size()
                             : results[row].extend(to.size()),
                         to);
      };
      if (const auto size = decoder.run(files.items[row], keys[row], place)) {
        std::ranges::copy(std::array{(*size)[0], (*size)[1], to.height, to.width}, &sizes(row, 0));
      } else {
        results.erase(row);
        declined.push_back(row);
      }
    }
  });
  nb::dict by_row;
  for (auto& [row, result] : results) by_row[nb::int_(row)] = to_array<uint8_t>(std::move(result));
  return {std::move(declined), by_row};
}

std::optional<bool> jpeg_is_complete(nb::handle data) {
  const View view(data);
  ReleaseGil released;
  const auto header = jpeg::read_header(view.bytes());
  return header ? std::optional(jpeg::Decoder().is_complete(*header)) : std::nullopt;
}

Array<int64_t> first_equal(const Spans& spans) {
  Buffer firsts(8 * spans.items.size());
  without_gil([&] { find_first_equal(spans.items, firsts.items<int64_t>().data()); });
  return to_array<int64_t>(std::move(firsts));
}

Array<uint8_t> converted(const Pixels& pixels, size_t channels) {
  const size_t count = pixels.shape(0) * pixels.shape(1);
  Buffer out(checked_size(count, channels));
  without_gil(
      [&] { convert_channels(pixels.data(), pixels.shape(2), count, channels, out.data()); });
  return to_array<uint8_t>(std::move(out));
}

// A function that changes each image of a stack in place, by an amount of its own.
template <auto kOnBytes, auto kOnFloats>
void change_colours(const Stack& stack, const Amounts& amounts) {
  const Layout layout = layout_of(stack, false);
  if (amounts.size() != stack.shape(0) || layout.channels < 3) {
    throw std::invalid_argument("expected an image in colour for each amount");
  }
  ReleaseGil released;
  for (size_t i = 0; i < amounts.size(); ++i) {
    uint8_t* image = static_cast<uint8_t*>(stack.data()) + i * layout.size();
    const size_t pixels = layout.height * layout.width;
    const auto amount = static_cast<float>(amounts(i));
    layout.is_float ? kOnFloats(reinterpret_cast<float*>(image), pixels, layout.channels, amount)
                    : kOnBytes(image, pixels, layout.channels, amount);
  }
}

}  // namespace

void bind_image(nb::module_& module) {
  using Doubles = std::vector<double>;
  nb::enum_<Method>(module, "ResizeMethod")
      .value("NEAREST", Method::kNearest)
      .value("BILINEAR", Method::kBilinear)
      .value("BICUBIC", Method::kBicubic)
      .value("LANCZOS3", Method::kLanczos3);
  nb::enum_<Sides>(module, "ResizeSides")
      .value("BOTH", Sides::kBoth)
      .value("SHORTER", Sides::kShorter)
      .value("LONGER", Sides::kLonger);
  nb::class_<Program>(module, "ImageProgram", "Image steps. A Fault carries its step's label.")
      .def(nb::init<size_t>(), "max_pixels"_a)
      .def("cast", &add<Cast, bool>, "label"_a, "to_float"_a)
      .def("pad", &add<Pad, size_t, size_t, size_t, size_t, bool, float>, "label"_a, "top"_a,
           "bottom"_a, "left"_a, "right"_a, "reflect"_a, "value"_a)
      .def("pad_to", &add<PadTo, size_t, size_t, bool, bool, float>, "label"_a, "height"_a,
           "width"_a, "is_centred"_a, "allows_larger"_a, "value"_a)
      .def("crop", &add<Crop, size_t, size_t, bool>, "label"_a, "height"_a, "width"_a,
           "is_random"_a)
      .def("crop_any_shape", &add<CropAnyShape, double, double, double, double, bool>, "label"_a,
           "least_area"_a, "most_area"_a, "least_ratio"_a, "most_ratio"_a, "as_torchvision"_a)
      .def("resize", &add_resize, "label"_a, "height"_a, "width"_a, "sides"_a, "method"_a,
           "antialias"_a)
      .def("flip", &add<Flip, bool, double>, "label"_a, "vertical"_a, "probability"_a)
      .def("brightness", &add<Brightness, double>, "label"_a, "max_delta"_a)
      .def("contrast", &add<Contrast, double, double>, "label"_a, "lower"_a, "upper"_a)
      .def("standardize", &add<Standardize>, "label"_a)
      .def("normalize", &add<Normalize, Doubles, Doubles>, "label"_a, "mean"_a, "deviation"_a)
      .def("run", &run, "images"_a, "shape"_a, "is_float"_a, "from_planes"_a, "keys"_a,
           "out"_a.noconvert(), "to_planes"_a)
      .def("run_jpegs", &run_jpegs, "files"_a, "rows"_a, "channels"_a, "only_upright"_a, "keys"_a,
           "sizes"_a.noconvert(), "out"_a.noconvert().none(), "to_floats"_a, "to_planes"_a)
      .def("part", &Program::part, "first"_a, "stop"_a)
      .def("for_masks", &Program::for_masks)
      .def("trace", &trace, "sizes"_a, "keys"_a,
           "For each height and width: size, scale, offset, start and end along y, then x.");
  module.def("jpeg_is_complete", &jpeg_is_complete, "data"_a,
             "Whether the scan is whole, leftovers aside. None for a kind that the kernel leaves.");
  module.def(
      "exif_orientation", [](nb::handle exif) { return exif_orientation(View(exif).bytes()); },
      "exif"_a);
  module.def("first_equal", &first_equal, "spans"_a);
  module.def("convert_channels", &converted, "pixels"_a, "channels"_a);
  module.def("scale_saturation",
             &change_colours<scale_saturation<uint8_t>, scale_saturation<float>>,
             "stack"_a.noconvert(), "factors"_a);
  module.def("turn_hue", &change_colours<turn_hue<uint8_t>, turn_hue<float>>, "stack"_a.noconvert(),
             "deltas"_a);
  module.def("pixel_paths", &loop_paths);
  module.def("use_pixel_path", &use_loop_path, "name"_a);
}

}  // namespace recmill::glue
