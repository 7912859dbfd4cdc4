// Records from dicts, one row at a time. This walks Python objects, so it holds the GIL.
#include <cmath>

#include "encode.h"
#include "glue.h"
#include "key_table.h"
#include "short_entry.h"
#include "string_objects.h"

namespace recmill::glue {
namespace {

// Each returns `use(kind, value)`, or false for an object that is not a plain value.
template <class Use>
bool read_float(PyObject* item, Use&& use) {
  const double wide = PyFloat_AS_DOUBLE(item);
  const auto narrow = static_cast<float>(wide);
  return std::isinf(narrow) == std::isinf(wide) && use(Kind::kFloat, narrow);
}

template <class Use>
bool read_scalar(PyObject* item, Use&& use) {
  if (PyLong_Check(item)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(item, &overflow);
    return overflow == 0 && use(Kind::kInt64, number);
  }
  if (PyBytes_Check(item)) return use(Kind::kBytes, bytes_of(item));
  if (!PyUnicode_Check(item)) return PyFloat_Check(item) && read_float(item, use);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(item, &size);
  if (!text) PyErr_Clear();
  return text && use(Kind::kBytes, as_bytes({text, static_cast<size_t>(size)}));
}

// Encodes plain values itself, and asks Python's `simplify(key, value)` to turn any other into
// None, a list of plain values, a float32 or int64 vector, a Kind (for an empty list of it),
// Spans of the two pieces of one byte string, or a tuple of such steps.
class RowEncoder {
 public:
  RowEncoder(nb::callable simplify, bool tries_dicts)
      : simplify_(std::move(simplify)), tries_dicts_(tries_dicts) {}

  // A row that fails leaves nothing behind. Returns the bytes held.
  size_t add(const nb::dict& row) {
    return before_unfinished_row<size_t>([&] { return append([&] { put_row(row); }); });
  }

  size_t add_record(nb::handle record) {
    const View view(record);
    return before_unfinished_row<size_t>([&] { return append([&] { put_record(view.bytes()); }); });
  }

  // Runs no Python and keeps the GIL, so it needs no lock, even while another thread is in `add`.
  bool try_add(nb::handle record) {
    if (is_adding_) return false;
    Buffer& out = builder_.out();
    const size_t start = out.size();
    if (PyBytes_CheckExact(record.ptr())) {
      const Bytes payload = bytes_of(record.ptr());
      if (start + kFrameSize + payload.size() >= try_limit) return false;
      append([&] { put_record(payload); });
      return true;
    }
    if (!tries_dicts_ || !was_all_scalars_ || !PyDict_CheckExact(record.ptr())) return false;
    const size_t held = append([&] {
      if (begin_row(record.ptr()).is_end) end_row();
    });
    if (was_all_scalars_ && held < try_limit) return true;
    out.truncate(start);
    return false;
  }
  size_t try_limit = 0;

  Spans take() {
    return to_spans(before_unfinished_row<Frames>([&] {
      expected_size_ = std::min(builder_.out().size(), kMostExpectedBytes);
      return builder_.finish();
    }));
  }

  nb::typed<nb::list, nb::str> mixed_keys() const {
    nb::list keys;
    for (size_t id = 0; id < kinds_.size(); ++id) {
      if (std::popcount(kinds_[id]) > 1) keys.append(key_to_python(keys_.key(id)));
    }
    return keys;
  }

 private:
  static constexpr size_t kMostWatchedKeys = 100000;
  static constexpr size_t kMostExpectedBytes = 2 << 20;
  static constexpr size_t kMostKnownKeys = 4096;

  // Rows mostly have the same key objects in the same order as the row before.
  struct KnownKey {
    nb::object key;  // held, so that no other object can have its address
    ShortEntry entry{{}};
    size_t id = 0;
  };

  // A signal handler may use the encoder while `simplify` runs. The row that waits then comes last.
  template <class Result, class Work>
  Result before_unfinished_row(Work&& work) {
    if (!is_adding_) [[likely]]
      return work();
    const RecordBuilder::Unfinished row = builder_.set_aside();
    auto lists = std::exchange(lists_, {});
    const auto resume = [&] {
      is_adding_ = true;
      lists_ = std::move(lists);
      builder_.resume(row);
    };
    Result result;
    try {
      result = work();
    } catch (...) {
      resume();
      throw;
    }
    resume();
    return result;
  }

  template <class Put>
  size_t append(Put&& put) {
    Buffer& out = builder_.out();
    if (out.size() == 0) out.room(expected_size_);
    is_adding_ = true;
    try {
      put();
      is_adding_ = false;
    } catch (...) {
      is_adding_ = false;
      builder_.drop_record();
      lists_.clear();
      throw;
    }
    return out.size();
  }

  void put_record(Bytes payload) {
    builder_.begin_record();
    builder_.out().append(payload);
    builder_.end_record(UINT64_MAX);
  }

  // How far the walk through a dict has come.
  struct Walk {
    Py_ssize_t at = 0;
    size_t place = 0;
    bool is_end = false;
  };

  // Begins a record, and writes the row's entries for as long as `put_scalar` takes them. The
  // values lie anywhere in memory, so a run of them is fetched before the first is needed.
  Walk begin_row(PyObject* row) {
    builder_.begin_record();
    builder_.begin_section(kFeatures);
    struct {
      PyObject *key, *value;
      Py_ssize_t end;
    } run[64];
    was_all_scalars_ = false;
    Walk walk;
    while (!walk.is_end) {
      size_t count = 0;
      for (Py_ssize_t at = walk.at; count < std::size(run); run[count++].end = at) {
        walk.is_end = !PyDict_Next(row, &at, &run[count].key, &run[count].value);
        if (walk.is_end) break;
        __builtin_prefetch(&run[count].value->ob_type);
        __builtin_prefetch(reinterpret_cast<char*>(run[count].value) + sizeof(PyVarObject));
      }
      for (size_t i = 0; i < count; walk.at = run[i++].end, ++walk.place) {
        if (!put_scalar(walk.place, run[i].key, run[i].value)) return {walk.at, walk.place, false};
      }
    }
    was_all_scalars_ = true;
    return walk;
  }

  void end_row() {
    builder_.end_section();
    if (!lists_.empty()) put_lists();
    builder_.end_record();
  }

  void put_row(const nb::dict& row) {
    auto [at, place, is_end] = begin_row(row.ptr());
    for (PyObject *raw_key, *raw_value;
         !is_end && PyDict_Next(row.ptr(), &at, &raw_key, &raw_value); ++place) {
      if (put_scalar(place, raw_key, raw_value)) continue;
      const nb::object key = nb::borrow(raw_key);
      nb::object value = nb::borrow(raw_value);
      if (value.is_none()) continue;
      if (!read_values(value, false)) {
        value = call_python(simplify_, key, value);
        if (value.is_none()) continue;
        if (PyTuple_Check(value.ptr())) {
          lists_.emplace_back(key, value);
          continue;
        }
        if (!read_values(value, true)) throw nb::type_error("simplify gave no simple value");
      }
      const Bytes name = key_bytes(key);
      if (const int32_t id = watch(name); id != KeyTable::kAbsent) remember(place, key, name, id);
      builder_.add_feature(name, values());
    }
    end_row();
  }

  // Returns false, having written nothing, unless the key is known and the value short and plain.
  bool put_scalar(size_t place, PyObject* key, PyObject* value) {
    if (place >= known_.size() || !is_same_key(known_[place].key.ptr(), key)) return false;
    const KnownKey& known = known_[place];
    const auto put = [&](Kind kind, auto item) {
      Buffer& out = builder_.out();
      if constexpr (std::is_same_v<decltype(item), Bytes>) {
        if (!known.entry.fits(item)) return false;
      }
      out.end_at(known.entry.put(out.room(ShortEntry::kRoom), item));
      if (kinds_.size() < kMostWatchedKeys) kinds_[known.id] |= 1u << static_cast<unsigned>(kind);
      return true;
    };
    if (PyFloat_CheckExact(value)) return read_float(value, put);
    // Encoding other text can raise, and so start the collector, which runs Python.
    if (PyUnicode_Check(value) && !PyUnicode_IS_ASCII(value)) return false;
    return !PyList_CheckExact(value) && read_scalar(value, put);
  }

  static bool is_same_key(PyObject* known, PyObject* key) {
    return known == key ||
           (known && PyUnicode_CheckExact(key) && PyUnicode_Compare(known, key) == 0);
  }

  void remember(size_t place, const nb::object& key, Bytes name, int32_t id) {
    if (place >= kMostKnownKeys || name.size() > ShortEntry::kLongestKey) return;
    if (place >= known_.size()) known_.resize(place + 1);
    if (known_[place].key.is(key) || !PyUnicode_CheckExact(key.ptr())) return;
    known_[place] = {key, ShortEntry(name), static_cast<size_t>(id)};
  }

  void put_lists() {
    builder_.begin_section(kLists);
    for (const auto& [key, list] : std::exchange(lists_, {})) {
      std::vector<Buffer> buffers;
      std::vector<Values> steps;
      for (nb::handle step : list) {
        if (!read_values(step, true)) throw nb::type_error("simplify gave no simple step");
        steps.push_back(values());
        buffers.push_back(std::exchange(items_, {}));
      }
      builder_.add_steps(key_bytes(key), steps);
    }
    builder_.end_section();
  }

  Bytes key_bytes(nb::handle key) {
    if (PyBytes_Check(key.ptr())) return View(key).bytes();
    if (!PyUnicode_Check(key.ptr())) throw Fault{"not_a_name", Py_TYPE(key.ptr())->tp_name};
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size))
      return as_bytes({text, static_cast<size_t>(size)});
    PyErr_Clear();
    return as_bytes(escaped_key_ = key_from_python(key));
  }

  // Notes the kind, and returns the key's number if it has one.
  int32_t watch(Bytes key) {
    if (kind_ == Kind::kNone || kinds_.size() == kMostWatchedKeys) return KeyTable::kAbsent;
    const int32_t id = keys_.add(key);
    if (static_cast<size_t>(id) == kinds_.size()) kinds_.push_back(0);
    kinds_[id] |= 1u << static_cast<unsigned>(kind_);
    return id;
  }

  Values values() const {
    return {kind_, items_.data(), items_.size() / item_size(kind_), prefix_};
  }

  bool read_values(nb::handle value, bool simplified) {
    kind_ = Kind::kNone;
    items_.truncate(0);
    prefix_ = {};
    PyObject* object = value.ptr();
    if (simplified && nb::try_cast(value, kind_, false)) return true;
    if (simplified && nb::isinstance<Spans>(value)) {
      const std::span pieces = nb::cast<const Spans&>(value).items;
      if (pieces.size() != 2) throw nb::value_error("expected a prefix and its data");
      prefix_ = pieces[0];
      return push(Kind::kBytes, pieces[1]);
    }
    if (!PyList_CheckExact(object)) return read_item(object) || read_numbers(object);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(object); ++i) {
      if (!read_item(PyList_GET_ITEM(object, i))) return false;
    }
    return true;
  }

  template <class T>
  bool push(Kind kind, const T& item) {
    if (kind_ != Kind::kNone && kind_ != kind) return false;
    kind_ = kind;
    items_.push(item);
    return true;
  }

  bool read_item(PyObject* item) {
    return read_scalar(item, [&](Kind kind, auto value) { return push(kind, value); });
  }

  // NumPy scalars and contiguous vectors of float32 or int64.
  bool read_numbers(PyObject* object) {
    Py_buffer view;
    if (!PyObject_CheckBuffer(object)) return false;
    if (PyObject_GetBuffer(object, &view, PyBUF_FORMAT | PyBUF_ND) != 0) {
      PyErr_Clear();
      return false;
    }
    const std::string_view format = view.format ? view.format : "B";
    const bool is_plain = std::string_view(Py_TYPE(object)->tp_name).starts_with("numpy.");
    if (is_plain && view.ndim <= 1 && format == "f") kind_ = Kind::kFloat;
    if (is_plain && view.ndim <= 1 && view.itemsize == 8 && (format == "l" || format == "q"))
      kind_ = Kind::kInt64;
    if (kind_ != Kind::kNone)
      items_.append({static_cast<const uint8_t*>(view.buf), static_cast<size_t>(view.len)});
    PyBuffer_Release(&view);
    return kind_ != Kind::kNone;
  }

  nb::callable simplify_;
  const bool tries_dicts_;
  RecordBuilder builder_;
  bool is_adding_ = false;
  bool was_all_scalars_ = false;  // of the last row: then the next is worth a try
  Kind kind_ = Kind::kNone;
  Buffer items_;
  Bytes prefix_;
  std::string escaped_key_;
  std::vector<std::pair<nb::object, nb::object>> lists_;
  KeyTable keys_;
  std::vector<KnownKey> known_;  // by place in the row
  size_t expected_size_ = 0;     // of the records that `take` will be asked for
  std::vector<unsigned> kinds_;  // by key number: a bit for each kind written
};

}  // namespace

void bind_rows(nb::module_& module) {
  nb::class_<RowEncoder>(module, "RowEncoder", "Only `try_add` may run beside another call.")
      .def(nb::init<nb::callable, bool>(), "simplify"_a, "tries_dicts"_a = false)
      .def("add", &RowEncoder::add, "row"_a, "Encodes a row. Returns the bytes held.")
      .def("add_record", &RowEncoder::add_record, "record"_a,
           "Copies a record. Returns the bytes held.")
      .def("try_add", &RowEncoder::try_add, nb::arg().none(),
           "Adds bytes, or a dict of known keys and plain scalars, if under `try_limit` bytes are "
           "then held.")
      .def_rw("try_limit", &RowEncoder::try_limit)
      .def("take", &RowEncoder::take, "Hands over the records held.")
      .def("mixed_keys", &RowEncoder::mixed_keys,
           "The features written so far with more than one kind.");
}

}  // namespace recmill::glue
