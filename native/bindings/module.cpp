#include "glue.h"

namespace recmill::glue {

nb::str key_to_python(std::string_view key) {
  PyObject* text =
      PyUnicode_DecodeUTF8(key.data(), static_cast<Py_ssize_t>(key.size()), "surrogateescape");
  if (!text) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

std::string key_from_python(nb::handle key) {
  const nb::object encoded =
      nb::steal(PyUnicode_AsEncodedString(key.ptr(), "utf-8", "surrogateescape"));
  if (!encoded.is_valid()) throw nb::python_error();
  return as_string(View(encoded).bytes());
}

nb::object values_to_python(Kind kind, Buffer&& values, nb::handle owner) {
  if (kind == Kind::kFloat) return to_array<float>(std::move(values));
  if (kind == Kind::kInt64) return to_array<int64_t>(std::move(values));
  const auto items = values.items<Bytes>();
  return nb::cast(Spans{{items.begin(), items.end()}, nb::borrow(owner)});
}

namespace {

void bind_fault(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "recmill._native.Fault", "Bad data. The args are problem, row, key, expected and found.",
      nullptr, nullptr);
  module.attr("Fault") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Fault& fault) {
          const nb::tuple args = nb::make_tuple(fault.problem, fault.row, key_to_python(fault.key),
                                                fault.expected, fault.found);
          PyErr_SetObject(static_cast<PyObject*>(payload), args.ptr());
        }
      },
      type);
}

void bind_kernel_clock(nb::module_& module) {
  module.def("time_kernels", [](bool is_on) { KernelClock::is_on = is_on; }, "is_on"_a);
  module.def(
      "kernel_ns",
      [](bool this_thread) {
        return this_thread ? KernelClock::this_thread_ns : KernelClock::all_threads_ns.load();
      },
      "this_thread"_a = false, "The CPU time of kernels without the GIL, while they were timed.");
}

}  // namespace
}  // namespace recmill::glue

NB_MODULE(_native, module) {
  using namespace recmill::glue;
  // Users' globals may hold batches when the interpreter exits; that is no leak.
  nb::set_leak_warnings(false);
  bind_fault(module);
  bind_kernel_clock(module);
  bind_arrays(module);
  bind_spans(module);
  bind_files(module);
  bind_decode(module);
  bind_encode(module);
  bind_deflate(module);
  bind_rows(module);
  bind_order(module);
  bind_image(module);
}
