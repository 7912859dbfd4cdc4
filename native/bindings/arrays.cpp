// NumPy arrays over native memory, and views of their rows. A wide batch needs dozens of both,
// under the GIL, so they come from NumPy's table of C functions. The build needs no NumPy headers.
#include <nanobind/stl/pair.h>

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

// The base of an array. It is no nanobind class, whose every object is entered in a hash table.
struct MemoryObject {
  PyObject object;
  Memory memory;
};
PyTypeObject* memory_type;

nb::object to_object(Memory&& memory) {
  MemoryObject* const made = PyObject_New(MemoryObject, memory_type);
  if (!made) throw nb::python_error();
  new (&made->memory) Memory(std::move(memory));
  return nb::steal(&made->object);
}

void free_memory(PyObject* self) {
  reinterpret_cast<MemoryObject*>(self)->memory.~Memory();
  PyObject_Free(self);
  Py_DECREF(memory_type);
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Memory& memory = reinterpret_cast<MemoryObject*>(self)->memory;
  return PyBuffer_FillInfo(view, self, const_cast<uint8_t*>(memory.bytes.data()),
                           static_cast<Py_ssize_t>(memory.bytes.size()), memory.is_read_only,
                           flags);
}

PyTypeObject* make_memory_type() {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(free_memory)},
                                {}};
  static PyType_Spec spec = {"recmill._native._Memory", sizeof(MemoryObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* const type = PyType_FromSpec(&spec);
  if (!type) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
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
constexpr int kContiguous = 0x1, kAligned = 0x100, kWriteable = 0x400;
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

// Null for a subclass too.
const ArrayFields* as_plain_array(nb::handle object) {
  const bool is_plain = numpy_api && Py_TYPE(object.ptr()) == numpy_api[kArrayType];
  return is_plain ? reinterpret_cast<const ArrayFields*>(object.ptr()) : nullptr;
}

// The size of an item of the kinds that records hold, or else 0.
size_t number_size(const PyObject* type) {
  return type == dtype<int64_t>.ptr() ? 8 : type == dtype<float>.ptr() ? 4 : 0;
}

// `column[start:stop]`.
nb::object slice_rows(nb::handle column, Py_ssize_t start, Py_ssize_t stop) {
  if (const ArrayFields* const plain = as_plain_array(column)) {
    const ArrayFields& array = *plain;
    const bool is_usual = array.rank > 0 && array.rank <= kMostQuickRank;
    if (is_usual && 0 <= start && start < stop && stop <= array.shape[0]) {
      std::array<Py_ssize_t, kMostQuickRank> shape;
      std::copy_n(array.shape, array.rank, shape.begin());
      shape[0] = stop - start;
      // NumPy takes longer to look at strides than to work them out.
      const auto size = static_cast<Py_ssize_t>(number_size(array.dtype));
      const bool is_packed = array.rank == 1 && size && size == array.strides[0];
      return new_view(array.dtype, array.rank, shape.data(), is_packed ? nullptr : array.strides,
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

Batch slice_columns(const Batch& batch, Py_ssize_t start, Py_ssize_t stop) {
  nb::dict part = copy_of(batch);
  PyObject *name, *column;
  for (Py_ssize_t at = 0; PyDict_Next(part.ptr(), &at, &name, &column);) {
    if (PyDict_SetItem(part.ptr(), name, slice_rows(column, start, stop).ptr()) != 0)
      throw nb::python_error();
  }
  return part;
}

std::pair<size_t, nb::list> measure_columns(const Batch& batch) {
  size_t total = 0;
  nb::list others;
  for (const auto [name, column] : batch) {
    const ArrayFields* const array = as_plain_array(column);
    if (size_t size = array ? number_size(array->dtype) : 0) {
      for (int axis = 0; axis < array->rank; ++axis) size *= array->shape[axis];
      total += size;
    } else if (nb::isinstance<ShortStrings>(column)) {
      total += nb::inst_ptr<ShortStrings>(column)->nbytes();
    } else {
      others.append(column);
    }
  }
  return {total, others};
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
std::optional<std::span<const T>> items_of_plain_vector(nb::handle object) {
  constexpr int kFlags = kContiguous | kAligned;
  const ArrayFields* const array = as_plain_array(object);
  if (!array || array->dtype != dtype<T>.ptr() || array->rank != 1 ||
      (array->flags & kFlags) != kFlags) {
    return std::nullopt;
  }
  return std::span(reinterpret_cast<const T*>(array->data), static_cast<size_t>(array->shape[0]));
}

template <class T>
static Array<T> array_over(Memory&& memory) {
  const Bytes bytes = memory.bytes;
  const nb::handle type = dtype<std::remove_const_t<T>>;
  const auto count = static_cast<Py_ssize_t>(bytes.size() / sizeof(T));
  nb::object array = numpy_api && bytes.data()
                         ? new_view(type, 1, &count, nullptr, bytes.data(), !std::is_const_v<T>,
                                    to_object(std::move(memory)))
                         : from_buffer(to_object(std::move(memory)), type);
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

MemoryView to_memory_view(Buffer&& buffer, size_t start) {
  if (!buffer.data()) buffer.room(1);
  const nb::object memory = to_object({buffer.bytes(), {}, false, std::move(buffer)});
  nb::object view = nb::steal(PyMemoryView_FromObject(memory.ptr()));
  if (view.is_valid() && start)
    view = nb::steal(PySequence_GetSlice(view.ptr(), start, PY_SSIZE_T_MAX));
  if (!view.is_valid()) throw nb::python_error();
  return nb::steal<MemoryView>(view.release());
}

template std::optional<std::span<const int64_t>> items_of_plain_vector(nb::handle);
template std::optional<std::span<const uint64_t>> items_of_plain_vector(nb::handle);
template Array<const uint8_t> view_as_array(Bytes, nb::object);
template Array<uint8_t> to_array(Buffer&&);
template Array<const uint8_t> to_array(Buffer&&);
template Array<int64_t> to_array(Buffer&&);
template Array<uint64_t> to_array(Buffer&&);
template Array<float> to_array(Buffer&&);
template Array<double> to_array(Buffer&&);

void bind_arrays(nb::module_& module) {
  memory_type = make_memory_type();
  const nb::module_ numpy = nb::module_::import_("numpy");
  from_buffer = nb::object(numpy.attr("frombuffer")).release();
  make_empty = nb::object(numpy.attr("empty")).release();
  numpy_api = find_numpy_api(numpy);
  module.def("slice_columns", &slice_columns, "batch"_a, "start"_a, "stop"_a,
             "A dict of `column[start:stop]` for each column.");
  module.def("measure_columns", &measure_columns, "batch"_a,
             "The bytes in int64 and float32 arrays and ShortStrings, and the other columns.");
  dtype<uint8_t> = numpy.attr("dtype")("uint8").release();
  dtype<int64_t> = numpy.attr("dtype")("int64").release();
  dtype<uint64_t> = numpy.attr("dtype")("uint64").release();
  dtype<PyObject*> = numpy.attr("dtype")("object").release();
  dtype<float> = numpy.attr("dtype")("float32").release();
  dtype<double> = numpy.attr("dtype")("float64").release();
}

}  // namespace recmill::glue
