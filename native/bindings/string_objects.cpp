#include "string_objects.h"

#include <memory>

#include "gather.h"
#include "recent_strings.h"

namespace recmill::glue {
namespace {

constexpr size_t kCopiedWithoutGil = 16 << 10;  // the average size from which it pays
constexpr size_t kLongCopy = 1 << 20, kLeastOfLongCopy = 4 << 10;  // or this total and average

// New references to the items. A contiguous array of objects is read without its iterator.
std::vector<nb::object> items_of(nb::handle objects) {
  std::vector<nb::object> items;
  Py_buffer view;
  if (PyObject_CheckBuffer(objects.ptr())) {
    if (PyObject_GetBuffer(objects.ptr(), &view, PyBUF_FORMAT | PyBUF_ND) == 0) {
      const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held(&view, PyBuffer_Release);
      if (view.ndim == 1 && view.format && std::string_view(view.format) == "O") {
        const std::span slots(static_cast<PyObject**>(view.buf), static_cast<size_t>(*view.shape));
        items.reserve(slots.size());
        for (size_t i = 0; i < slots.size(); ++i) {
          if (i + kFetchedAhead < slots.size()) __builtin_prefetch(slots[i + kFetchedAhead]);
          items.push_back(nb::borrow(slots[i] ? slots[i] : Py_None));
        }
        return items;
      }
    }
    PyErr_Clear();
  }
  for (nb::handle object : objects) items.push_back(nb::borrow(object));
  return items;
}

// Stores a new object for each item in `slots`, which hold null or a reference.
void make_objects(const Spans& spans, bool text, PyObject** slots) {
  const size_t total = text ? 0 : spans.total_size();
  const size_t least = total > kLongCopy ? kLeastOfLongCopy : kCopiedWithoutGil;
  const bool copy_later = total > least * spans.items.size();
  std::vector<uint8_t*> targets;
  RecentStrings<PyObject*> recent(copy_later ? 0 : spans.items.size());
  for_each_row(spans.items.size(), [&](size_t i) {
    prefetch_ahead(spans.items, i);
    const Bytes item = spans.items[i];
    PyObject* made = nullptr;
    PyObject* const object = recent.find_or_make(item, [&] {
      return made = make_object(copy_later ? nullptr : item.data(), item.size(), text);
    });
    Py_XDECREF(std::exchange(slots[i], made ? made : Py_NewRef(object)));
    if (copy_later) targets.push_back(reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(object)));
  });
  if (copy_later) {
    ReleaseGil released;
    copy_pieces(spans.items, targets.data());
  }
}

}  // namespace

PyObject* make_object(const uint8_t* data, size_t size, bool text) {
  const auto* const chars = reinterpret_cast<const char*>(data);
  const auto count = static_cast<Py_ssize_t>(size);
  PyObject* const object =
      text ? PyUnicode_DecodeUTF8(chars, count, nullptr) : PyBytes_FromStringAndSize(chars, count);
  if (object) return object;
  if (!PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) throw nb::python_error();
  PyErr_Clear();
  throw Fault{"not_text"};
}

Spans from_objects(nb::handle objects) {
  auto* const owners = new std::vector(items_of(objects));
  nb::object keeper = own(owners);
  std::vector<Bytes> items;
  items.reserve(owners->size());
  for (nb::object& object : *owners) {
    if (PyBytes_Check(object.ptr())) {
      items.push_back(bytes_of(object.ptr()));
    } else if (PyUnicode_Check(object.ptr())) {
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
      if (!text) throw nb::python_error();
      items.push_back(as_bytes({text, static_cast<size_t>(size)}));
    } else if (PyByteArray_Check(object.ptr()) || PyMemoryView_Check(object.ptr())) {
      const Held held(object);
      object = held.owner;
      items.push_back(held.bytes);
    } else {
      throw Fault{"not_bytes", Py_TYPE(object.ptr())->tp_name, 0, 0,
                  static_cast<int64_t>(items.size())};
    }
  }
  return {std::move(items), std::move(keeper)};
}

nb::typed<nb::list, nb::bytes> to_list(const Spans& spans) {
  auto list = nb::steal<nb::list>(PyList_New(static_cast<Py_ssize_t>(spans.items.size())));
  if (!list.is_valid()) throw nb::python_error();
  // Hidden from the collector, and so from other threads, until every slot is filled.
  PyObject_GC_UnTrack(list.ptr());
  make_objects(spans, false, PySequence_Fast_ITEMS(list.ptr()));
  PyObject_GC_Track(list.ptr());
  return list;
}

nb::object to_object_array(const Spans& spans, bool text) {
  const ObjectArray objects(spans.items.size());
  make_objects(spans, text, objects.slots);
  return objects.array;
}

nb::object string_array(const nb::list& items) {
  const auto is_string = [](PyObject* item) {
    return PyBytes_CheckExact(item) || PyUnicode_CheckExact(item);
  };
  const size_t size = items.size();
  if (size == 0 || !is_string(PyList_GET_ITEM(items.ptr(), 0))) return nb::none();
  const ObjectArray objects(size);
  if (items.size() != size) return nb::none();  // another thread has changed it meanwhile
  PyObject** const given = PySequence_Fast_ITEMS(items.ptr());
  for (size_t i = 0; i < size; ++i) {
    if (i + kFetchedAhead < size) __builtin_prefetch(given[i + kFetchedAhead]);
    if (!is_string(given[i])) return nb::none();
    Py_XDECREF(std::exchange(objects.slots[i], Py_NewRef(given[i])));
  }
  return objects.array;
}

}  // namespace recmill::glue
