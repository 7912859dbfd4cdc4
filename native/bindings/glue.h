// What the bindings share: views of Python's memory, and arrays that own a kernel's output.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <memory>
#include <optional>
#include <vector>

#include "buffer.h"
#include "example.h"
#include "framing.h"
#include "numbers.h"

namespace recmill::glue {

namespace nb = nanobind;
using namespace nb::literals;

// Makes a call of Python's C API that may wait for the GIL. Before 3.14, Python ends a daemon
// thread that does so during exit by unwinding its stack, which aborts the process in C++ code. So
// the thread sleeps instead, as it does from 3.14.
template <class Call>
auto enter_python(Call&& call) {
  try {
    return call();
  } catch (...) {
    while (true) pause();
  }
}

// Calls a Python function, which may give up the GIL as it runs.
template <class... Objects>
nb::object call_python(nb::handle function, const Objects&... arguments) {
  PyObject* result = enter_python(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// Adds up the CPU time that kernels spend without the GIL, waiting for it included. It is off
// unless a benchmark starts it.
struct KernelClock {
  static inline std::atomic<bool> is_on{false};
  static inline std::atomic<int64_t> all_threads_ns{0};
  static inline thread_local int64_t this_thread_ns = 0;

  static int64_t now() {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
  }
  static void add_since(int64_t start) {
    const int64_t spent = now() - start;
    this_thread_ns += spent;
    all_threads_ns += spent;
  }
};

class ReleaseGil {
 public:
  ReleaseGil()
      : start_(KernelClock::is_on ? KernelClock::now() : -1), state_(PyEval_SaveThread()) {}
  ReleaseGil(const ReleaseGil&) = delete;
  ~ReleaseGil() {
    enter_python([&] { PyEval_RestoreThread(state_); });
    if (start_ >= 0) KernelClock::add_since(start_);
  }

 private:
  int64_t start_;
  PyThreadState* state_;
};

// A NumPy vector. nanobind's own would make int64 arrays of NumPy's other 64-bit type, longlong.
template <class T>
class Array : public nb::object {
 public:
  static constexpr auto Name = nb::detail::const_name("numpy.typing.NDArray[numpy.") +
                               nb::detail::const_name<std::is_floating_point_v<T>>(
                                   nb::detail::const_name("float"),
                                   nb::detail::const_name<std::is_signed_v<T>>("int", "uint")) +
                               nb::detail::const_name<8 * sizeof(T)>() +
                               nb::detail::const_name("]");
  using nb::object::object;
};

// An array over bytes that `owner` keeps alive; read-only if T is const.
template <class T>
Array<T> view_as_array(Bytes bytes, nb::object owner);

// An array that owns the buffer.
template <class T>
Array<T> to_array(Buffer&& buffer);

class MemoryView : public nb::object {
 public:
  static constexpr auto Name = nb::detail::const_name("memoryview");
  using nb::object::object;
};

// A view from `start` on, which owns the whole buffer. It costs far less than an array's `data`.
MemoryView to_memory_view(Buffer&& buffer, size_t start = 0);

// A NumPy vector of objects. Each slot holds None or, which is quicker to replace, null.
nb::object new_object_array(size_t size);

template <class Work>
auto without_gil(Work&& work) {
  ReleaseGil released;
  return work();
}

// The bytes of any contiguous buffer. It cannot be resized or freed while the view lives.
class View {
 public:
  explicit View(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, flags) != 0) throw nb::python_error();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&buffer_); }
  Bytes bytes() const {
    return {static_cast<const uint8_t*>(buffer_.buf), static_cast<size_t>(buffer_.len)};
  }

 private:
  Py_buffer buffer_;
};

// Moves a C++ value into a Python object that frees it.
template <class T>
nb::object own(T* value) {
  return nb::capsule(value, [](void* held) noexcept { delete static_cast<T*>(held); });
}

// A view that lasts as long as `owner` does.
struct Held {
  explicit Held(nb::handle object) {
    View* view = new View(object);
    owner = own(view);
    bytes = view->bytes();
  }
  Bytes bytes;
  nb::object owner;
};

// Byte strings that are not Python objects yet: records, or the values of a column.
class Spans {
 public:
  // Whether each item lies inside its checked frame, and whether those lie back to back.
  enum Framing { kUnframed, kFramed, kOneRun };

  Spans(std::vector<Bytes>&& list, nb::object keeper, Framing how = kUnframed,
        std::optional<size_t> size = {})
      : owner(std::move(keeper)),
        framing(how),
        list_(std::make_shared<const std::vector<Bytes>>(std::move(list))),
        size_(size) {
    items = *list_;
  }

  Spans slice(size_t start, size_t stop) const;
  size_t total_size() const;  // needs the GIL
  std::optional<size_t> size_if_known() const;

  std::span<const Bytes> items;
  nb::object owner;  // keeps the bytes alive
  Framing framing;

 private:
  std::shared_ptr<const std::vector<Bytes>> list_;  // slices share it
  mutable std::optional<size_t> size_;
};

using Batch = nb::typed<nb::dict, nb::str, nb::any>;

// Far quicker than filling a new dict with the same keys.
inline nb::dict copy_of(const nb::dict& original) {
  PyObject* const copy = PyDict_Copy(original.ptr());
  if (!copy) throw nb::python_error();
  return nb::steal<nb::dict>(copy);
}

Spans to_spans(Frames&& frames);
nb::object to_bytes(Bytes bytes);

// Keys need not be UTF-8, so they cross as file names do, with surrogate escapes.
nb::str key_to_python(std::string_view key);
std::string key_from_python(nb::handle key);

// Numbers as an array, and byte strings as Spans that keep `owner` alive.
nb::object values_to_python(Kind kind, Buffer&& values, nb::handle owner);

void bind_arrays(nb::module_& module);
void bind_spans(nb::module_& module);
void bind_files(nb::module_& module);
void bind_decode(nb::module_& module);
void bind_encode(nb::module_& module);
void bind_deflate(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_order(nb::module_& module);
void bind_image(nb::module_& module);

}  // namespace recmill::glue
