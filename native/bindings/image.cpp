#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "fault.h"
#include "glue.h"
#include "image/loops.h"
#include "image/program.h"

namespace recmill::glue {
namespace {

using namespace recmill::image;

using Images = nb::ndarray<nb::ro, nb::ndim<4>, nb::c_contig, nb::device::cpu>;
using OutImages = nb::ndarray<nb::ndim<4>, nb::c_contig, nb::device::cpu>;
using Keys = nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class Stack>
Layout layout_of(const Stack& images, size_t count, bool is_planar) {
  const bool is_float = images.dtype() == nb::dtype<float>();
  if ((!is_float && images.dtype() != nb::dtype<uint8_t>()) || images.shape(0) != count) {
    throw std::invalid_argument("expected one uint8 or float32 image for each key");
  }
  if (is_planar) return {images.shape(2), images.shape(3), images.shape(1), is_float, true};
  return {images.shape(1), images.shape(2), images.shape(3), is_float, false};
}

void run(const Program& program, const Images& images, bool from_planes, const Keys& keys,
         const OutImages& out, bool to_planes) {
  const Layout from = layout_of(images, keys.size(), from_planes);
  const Layout to = layout_of(out, keys.size(), to_planes);
  ReleaseGil released;
  program.run(static_cast<const uint8_t*>(images.data()), from, {keys.data(), keys.size()},
              static_cast<uint8_t*>(out.data()), to);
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
      .def("run", &run, "images"_a.noconvert(), "from_planes"_a, "keys"_a, "out"_a.noconvert(),
           "to_planes"_a)
      .def("trace", &trace, "sizes"_a, "keys"_a,
           "For each height and width: size, scale, offset, start and end along y, then x.");
  module.def("pixel_paths", &loop_paths);
  module.def("use_pixel_path", &use_loop_path, "name"_a);
}

}  // namespace recmill::glue
