// Python's bytes and text objects, to and from Spans.
#pragma once

#include "glue.h"

namespace recmill::glue {

// The contents of a bytes object.
inline Bytes bytes_of(PyObject* object) {
  return as_bytes({PyBytes_AS_STRING(object), static_cast<size_t>(PyBytes_GET_SIZE(object))});
}

constexpr size_t kFetchedAhead = 16;  // the items lie anywhere in memory

inline void prefetch_ahead(std::span<const Bytes> items, size_t i) {
  if (i + kFetchedAhead >= items.size()) return;
  const Bytes next = items[i + kFetchedAhead];
  __builtin_prefetch(next.data());
  __builtin_prefetch(next.data() + next.size() / 2);
  __builtin_prefetch(next.data() + next.size());
}

// A new NumPy vector of objects, and its slots.
struct ObjectArray {
  explicit ObjectArray(size_t size)
      : array(new_object_array(size)),
        slots(reinterpret_cast<PyObject**>(const_cast<uint8_t*>(View(array).bytes().data()))) {}
  nb::object array;
  PyObject** slots;
};

// A new reference. Bytes with null data are left to be filled.
PyObject* make_object(const uint8_t* data, size_t size, bool text);

// Views of the items of an iterable, which are bytes-like or text.
Spans from_objects(nb::handle objects);

nb::typed<nb::list, nb::bytes> to_list(const Spans& spans);
nb::object to_object_array(const Spans& spans, bool text);

// A list's items as an array of objects, or None unless each is exactly bytes or str.
nb::object string_array(const nb::list& items);

}  // namespace recmill::glue
