// NumPy arrays over native memory, and views of their rows. A wide batch needs dozens of both,
// under the GIL, so they come from NumPy's table of C functions. The build needs no NumPy headers.
#include <algorithm>
#include <array>

#include "glue.h"
#include "short_strings.h"

namespace recmill::glue {
namespace {

struct Memory {
  Bytes bytes;
  nb::object owner;
  bool is_read_only;
  Buffer buffer = {};  // in place of an owner
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Memory& memory = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, const_cast<uint8_t*>(memory.bytes.data()),
                           static_cast<Py_ssize_t>(memory.bytes.size()), memory.is_read_only,
                           flags);
}

// Looked up once, when the module loads, and kept for the life of the process.
nb::handle from_buffer, make_empty;
template <class T>
nb::handle dtype;
void** numpy_api = nullptr;  // stays null for a NumPy whose binary interface is newer than 2

// Places in that table, and the start of an array, which NumPy keeps fixed.
enum { kAbiVersion = 0, kArrayType = 2, kNewFromDescr = 94, kSetBaseObject = 282 };
struct ArrayFields {
  PyObject object;
  char* data;
  int rank;
  Py_ssize_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;
};
constexpr int kWriteable = 0x400;
constexpr int kMostQuickRank = 8;

using New = PyObject*(void*, PyObject*, int, const Py_ssize_t*, const Py_ssize_t*, const void*, int,
                      PyObject*);
using SetBase = int(PyObject*, PyObject*);

// An array over memory that `base` keeps alive. Null `strides` are those of a contiguous one.
nb::object new_view(nb::handle type, int rank, const Py_ssize_t* shape, const Py_ssize_t* strides,
                    const void* data, bool is_writeable, nb::object base) {
  // Both take over the reference in their second argument.
  nb::object array = nb::steal(reinterpret_cast<New*>(numpy_api[kNewFromDescr])(
      numpy_api[kArrayType], type.inc_ref().ptr(), rank, shape, strides, data,
      is_writeable ? kWriteable : 0, nullptr));
  const auto set_base = reinterpret_cast<SetBase*>(numpy_api[kSetBaseObject]);
  if (!array.is_valid() || set_base(array.ptr(), base.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

// `column[start:stop]`.
nb::object slice_rows(nb::handle column, Py_ssize_t start, Py_ssize_t stop) {
  if (numpy_api && Py_TYPE(column.ptr()) == numpy_api[kArrayType]) {
    const auto& array = *reinterpret_cast<const ArrayFields*>(column.ptr());
    const bool is_usual = array.rank > 0 && array.rank <= kMostQuickRank;
    if (is_usual && 0 <= start && start < stop && stop <= array.shape[0]) {
      std::array<Py_ssize_t, kMostQuickRank> shape;
      std::copy_n(array.shape, array.rank, shape.begin());
      shape[0] = stop - start;
      return new_view(array.dtype, array.rank, shape.data(), array.strides,
                      array.data + start * array.strides[0], array.flags & kWriteable,
                      nb::borrow(column));
    }
  }
  if (nb::isinstance<ShortStrings>(column))
    return nb::inst_ptr<ShortStrings>(column)->to_object_array(start, stop);
  const nb::slice rows(start, stop);
  PyObject* const part = enter_python([&] { return PyObject_GetItem(column.ptr(), rows.ptr()); });
  if (!part) throw nb::python_error();
  return nb::steal(part);
}

using Batch = nb::typed<nb::dict, nb::str, nb::any>;

Batch slice_columns(const Batch& batch, Py_ssize_t start, Py_ssize_t stop) {
  auto part = nb::steal<nb::dict>(PyDict_Copy(batch.ptr()));
  if (!part.is_valid()) throw nb::python_error();
  PyObject *name, *column;
  for (Py_ssize_t at = 0; PyDict_Next(part.ptr(), &at, &name, &column);) {
    if (PyDict_SetItem(part.ptr(), name, slice_rows(column, start, stop).ptr()) != 0)
      throw nb::python_error();
  }
  return part;
}

void** find_numpy_api(const nb::module_& numpy) {
  // The module that defines `empty` holds the table, under whichever name this NumPy gives it.
  const nb::object core = nb::getattr(numpy.attr("empty"), "__self__", nb::none());
  const nb::object capsule = nb::getattr(core, "_ARRAY_API", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), nullptr)) return nullptr;
  const auto api = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  return reinterpret_cast<unsigned (*)()>(api[kAbiVersion])() >> 24 <= 2 ? api : nullptr;
}

}  // namespace

nb::object new_object_array(size_t size) {
  if (!numpy_api) return call_python(make_empty, nb::int_(size), dtype<PyObject*>);
  const auto count = static_cast<Py_ssize_t>(size);
  PyObject* const array = enter_python([&] {
    return reinterpret_cast<New*>(numpy_api[kNewFromDescr])(numpy_api[kArrayType],
                                                            dtype<PyObject*>.inc_ref().ptr(), 1,
                                                            &count, nullptr, nullptr, 0, nullptr);
  });
  if (!array) throw nb::python_error();
  return nb::steal(array);
}

template <class T>
static Array<T> array_over(Memory&& memory) {
  const Bytes bytes = memory.bytes;
  const nb::handle type = dtype<std::remove_const_t<T>>;
  const auto count = static_cast<Py_ssize_t>(bytes.size() / sizeof(T));
  nb::object array = numpy_api && bytes.data()
                         ? new_view(type, 1, &count, nullptr, bytes.data(), !std::is_const_v<T>,
                                    nb::cast(std::move(memory)))
                         : from_buffer(std::move(memory), type);
  return nb::steal<Array<T>>(array.release());
}

template <class T>
Array<T> view_as_array(Bytes bytes, nb::object owner) {
  return array_over<T>({bytes, std::move(owner), std::is_const_v<T>});
}

template <class T>
Array<T> to_array(Buffer&& buffer) {
  if (!buffer.data()) buffer.room(1);  // NumPy wants a real address even for no items
  return array_over<T>({buffer.bytes(), {}, std::is_const_v<T>, std::move(buffer)});
}

template Array<const uint8_t> view_as_array(Bytes, nb::object);
template Array<uint8_t> to_array(Buffer&&);
template Array<const uint8_t> to_array(Buffer&&);
template Array<int64_t> to_array(Buffer&&);
template Array<uint64_t> to_array(Buffer&&);
template Array<float> to_array(Buffer&&);
template Array<double> to_array(Buffer&&);

void bind_arrays(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
  nb::class_<Memory>(module, "_Memory", nb::type_slots(slots));
  const nb::module_ numpy = nb::module_::import_("numpy");
  from_buffer = nb::object(numpy.attr("frombuffer")).release();
  make_empty = nb::object(numpy.attr("empty")).release();
  numpy_api = find_numpy_api(numpy);
  module.def("slice_columns", &slice_columns, "batch"_a, "start"_a, "stop"_a,
             "A dict of `column[start:stop]` for each column.");
  dtype<uint8_t> = numpy.attr("dtype")("uint8").release();
  dtype<int64_t> = numpy.attr("dtype")("int64").release();
  dtype<uint64_t> = numpy.attr("dtype")("uint64").release();
  dtype<PyObject*> = numpy.attr("dtype")("object").release();
  dtype<float> = numpy.attr("dtype")("float32").release();
  dtype<double> = numpy.attr("dtype")("float64").release();
}

}  // namespace recmill::glue
