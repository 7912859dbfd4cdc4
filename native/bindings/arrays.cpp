// NumPy arrays over native memory, made through the buffer protocol so that the build needs no
// NumPy headers.
#include "glue.h"

namespace recmill::glue {
namespace {

struct Memory {
  Bytes bytes;
  nb::object owner;
  bool is_read_only;
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Memory& memory = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, const_cast<uint8_t*>(memory.bytes.data()),
                           static_cast<Py_ssize_t>(memory.bytes.size()), memory.is_read_only,
                           flags);
}

// Looked up once, when the module loads, and kept for the life of the process.
nb::handle from_buffer;
template <class T>
nb::handle dtype;

}  // namespace

template <class T>
Array<T> view_as_array(Bytes bytes, nb::object owner) {
  Memory memory{bytes, std::move(owner), std::is_const_v<T>};
  return nb::steal<Array<T>>(
      from_buffer(std::move(memory), dtype<std::remove_const_t<T>>).release());
}

template Array<uint8_t> view_as_array(Bytes, nb::object);
template Array<const uint8_t> view_as_array(Bytes, nb::object);
template Array<int64_t> view_as_array(Bytes, nb::object);
template Array<uint64_t> view_as_array(Bytes, nb::object);
template Array<float> view_as_array(Bytes, nb::object);
template Array<double> view_as_array(Bytes, nb::object);

void bind_arrays(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
  nb::class_<Memory>(module, "_Memory", nb::type_slots(slots));
  const nb::module_ numpy = nb::module_::import_("numpy");
  from_buffer = nb::object(numpy.attr("frombuffer")).release();
  dtype<uint8_t> = numpy.attr("dtype")("uint8").release();
  dtype<int64_t> = numpy.attr("dtype")("int64").release();
  dtype<uint64_t> = numpy.attr("dtype")("uint64").release();
  dtype<float> = numpy.attr("dtype")("float32").release();
  dtype<double> = numpy.attr("dtype")("float64").release();
}

}  // namespace recmill::glue
