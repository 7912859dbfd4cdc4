#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "fault.h"
#include "glue.h"
#include "image/loops.h"
#include "image/program.h"

namespace recmill::glue {
namespace {

using namespace recmill::image;

using Stack = nb::ndarray<nb::ndim<4>, nb::c_contig, nb::device::cpu>;
using Keys = nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

using Shape = std::array<size_t, 3>;

Layout layout_of(Shape shape, bool is_float, bool is_planar) {
  checked_size(checked_size(checked_size(shape[0], shape[1]), shape[2]), sizeof(float));
  if (is_planar) return {shape[1], shape[2], shape[0], is_float, true};
  return {shape[0], shape[1], shape[2], is_float, false};
}

void run(const Program& program, const Spans& images, Shape shape, bool is_float, bool from_planes,
         const Keys& keys, const Stack& out, bool to_planes) {
  const Layout from = layout_of(shape, is_float, from_planes);
  const Layout to = layout_of({out.shape(1), out.shape(2), out.shape(3)},
                              out.dtype() == nb::dtype<float>(), to_planes);
  const auto fits = [&](Bytes image) { return image.size() == from.size(); };
  if (images.items.size() != keys.size() || out.shape(0) != keys.size() ||
      !std::all_of(images.items.begin(), images.items.end(), fits)) {
    throw std::invalid_argument("expected an image of the given shape, and a result, for each key");
  }
  ReleaseGil released;
  program.run(images.items, from, {keys.data(), keys.size()}, static_cast<uint8_t*>(out.data()),
              to);
}

Array<double> trace(const Program& program, const Int64s& sizes, const Keys& keys) {
  if (sizes.size() != 2 * keys.size()) throw std::invalid_argument("expected a size for each key");
  Buffer out;
  for_each_row(keys.size(), [&](size_t row) {
    out.push(program.trace(static_cast<size_t>(sizes(2 * row)),
                           static_cast<size_t>(sizes(2 * row + 1)), keys(row)));
  });
  return to_array<double>(std::move(out));
}

// A method that appends a step, given its label and then its fields.
template <class Kind, class... Fields>
void add(Program& program, int64_t label, Fields... fields) {
  program.add(Kind{fields...}, label);
}

void add_resize(Program& program, int64_t label, size_t height, size_t width, bool keeps_ratio,
                bool nearest, bool antialias) {
  if (height == 0 || width == 0) throw std::invalid_argument("cannot resize to nothing");
  const Method smooth = antialias ? Method::kAntialiased : Method::kBilinear;
  program.add(Resize{height, width, keeps_ratio, nearest ? Method::kNearest : smooth}, label);
}

}  // namespace

void bind_image(nb::module_& module) {
  using Numbers = std::vector<double>;
  nb::class_<Program>(module, "ImageProgram", "Image steps. A Fault carries its step's label.")
      .def(nb::init<size_t>(), "max_pixels"_a)
      .def("cast", &add<Cast, bool>, "label"_a, "to_float"_a)
      .def("pad", &add<Pad, size_t, size_t, size_t, size_t, bool, float>, "label"_a, "top"_a,
           "bottom"_a, "left"_a, "right"_a, "reflect"_a, "value"_a)
      .def("crop", &add<Crop, size_t, size_t, bool>, "label"_a, "height"_a, "width"_a,
           "is_random"_a)
      .def("crop_any_shape", &add<CropAnyShape, double, double, double, double>, "label"_a,
           "least_area"_a, "most_area"_a, "least_ratio"_a, "most_ratio"_a)
      .def("resize", &add_resize, "label"_a, "height"_a, "width"_a, "keeps_ratio"_a, "nearest"_a,
           "antialias"_a)
      .def("flip", &add<Flip, bool, double>, "label"_a, "vertical"_a, "probability"_a)
      .def("brightness", &add<Brightness, double>, "label"_a, "max_delta"_a)
      .def("contrast", &add<Contrast, double, double>, "label"_a, "lower"_a, "upper"_a)
      .def("standardize", &add<Standardize>, "label"_a)
      .def("normalize", &add<Normalize, Numbers, Numbers>, "label"_a, "mean"_a, "deviation"_a)
      .def("run", &run, "images"_a, "shape"_a, "is_float"_a, "from_planes"_a, "keys"_a,
           "out"_a.noconvert(), "to_planes"_a)
      .def("trace", &trace, "sizes"_a, "keys"_a,
           "For each height and width: size, scale, offset, start and end along y, then x.");
  module.def("pixel_paths", &loop_paths);
  module.def("use_pixel_path", &use_loop_path, "name"_a);
}

}  // namespace recmill::glue
