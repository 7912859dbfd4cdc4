// Vectors of numbers as the arguments of kernels.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <span>

namespace recmill::glue {

namespace nb = nanobind;

// The items of a contiguous NumPy vector of exactly this type, or nothing for any other object.
template <class T>
std::optional<std::span<const T>> items_of_plain_vector(nb::handle object);

// The usual vector is read in place: nanobind's way, which takes all kinds, costs more than a small
// kernel when the cache is cold.
template <class T>
struct Numbers : std::span<const T> {
  using AnyKind = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  nb::object plain;  // one of the two keeps the items alive
  AnyKind other;
};

using Int64s = Numbers<int64_t>;

}  // namespace recmill::glue

template <class T>
struct nanobind::detail::type_caster<recmill::glue::Numbers<T>> {
  using General = make_caster<typename recmill::glue::Numbers<T>::AnyKind>;
  NB_TYPE_CASTER(recmill::glue::Numbers<T>, General::Name)

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (const auto items = recmill::glue::items_of_plain_vector<T>(source)) {
      value = {*items, borrow(source), {}};
      return true;
    }
    General general;
    if (!general.from_python(source, flags, cleanup)) return false;
    value = {{general.value.data(), general.value.size()}, {}, general.value};
    return true;
  }
};
