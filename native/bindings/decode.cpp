#include "decode.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "glue.h"
#include "short_strings.h"
#include "survey.h"

namespace recmill::glue {
namespace {

using Shape = std::vector<int64_t>;
using SpecTuple =
    std::tuple<nb::str, bool, Kind, bool, size_t, std::optional<std::vector<nb::bytes>>>;

std::set<std::string> key_set(const std::vector<nb::str>& names) {
  std::set<std::string> keys;
  for (const nb::str& name : names) keys.insert(key_from_python(name));
  return keys;
}

void make_decoder(Decoder* self, const std::vector<SpecTuple>& columns, bool closed,
                  const std::vector<size_t>& casts) {
  std::vector<ColumnSpec> specs;
  for (const auto& [key, in_lists, kind, fixed, count, fill] : columns) {
    specs.push_back({key_from_python(key),
                     in_lists ? kLists : kFeatures,
                     kind,
                     fixed,
                     count,
                     fill.has_value(),
                     {}});
    if (!fill) continue;
    for (const nb::bytes& item : *fill) specs.back().fill.emplace_back(item.c_str(), item.size());
  }
  for (size_t column : casts) specs.at(column).cast = true;
  new (self) Decoder(std::move(specs), closed);
}

nb::object int64s_or_none(Buffer&& buffer) {
  if (buffer.size() == 0) return nb::none();
  return to_array<int64_t>(std::move(buffer));
}

// Calls `take(number, values, column)` for each column, in order.
template <class Take>
void decode_each(const Decoder& self, const Spans& records, const std::map<size_t, bool>& packed,
                 Take&& take) {
  std::vector<Column> columns;
  std::vector<std::vector<Bytes>> strings(self.specs().size());
  std::vector<std::optional<ShortStrings>> short_strings(strings.size());
  without_gil([&] {
    columns = self.decode(records.items);
    for (size_t i = 0; i < columns.size(); ++i) {
      if (self.specs()[i].kind != Kind::kBytes) continue;
      const Buffer values = std::move(columns[i].values);
      const std::span items = values.items<Bytes>();
      if (packed.contains(i)) short_strings[i] = ShortStrings::pack(items, packed.at(i));
      if (!short_strings[i]) strings[i].assign(items.begin(), items.end());
    }
  });
  for (size_t i = 0; i < columns.size(); ++i) {
    Column& column = columns[i];
    const Kind kind = self.specs()[i].kind;
    nb::object values;
    if (short_strings[i]) {
      values = nb::cast(std::move(*short_strings[i]));
    } else if (kind == Kind::kBytes) {
      const nb::tuple owner = nb::make_tuple(records.owner, nb::find(self));  // for its defaults
      values = nb::cast(Spans{std::move(strings[i]), owner});
    } else {
      values = values_to_python(kind, std::move(column.values), {});
    }
    take(i, values, column);
  }
}

// Some leading items, then the splits, steps and missing rows.
template <class... Objects>
nb::tuple with_layout(Column& column, const Objects&... leading) {
  return nb::make_tuple(leading..., int64s_or_none(std::move(column.splits)),
                        int64s_or_none(std::move(column.steps)),
                        int64s_or_none(std::move(column.missing)));
}

nb::list decode(const Decoder& self, const Spans& records) {
  nb::list out;
  decode_each(self, records, {}, [&](size_t, nb::handle values, Column& column) {
    out.append(with_layout(column, values));
  });
  return out;
}

std::pair<Batch, nb::typed<nb::dict, int, nb::any>> decode_named(
    const Decoder& self, const Spans& records, const Batch& names,
    const std::map<size_t, bool>& packed) {
  nb::dict batch = copy_of(names), layouts;
  if (batch.size() != self.specs().size()) throw nb::value_error("expected a name for each column");
  Py_ssize_t at = 0;
  decode_each(self, records, packed, [&](size_t number, nb::handle values, Column& column) {
    PyObject* name;
    PyDict_Next(batch.ptr(), &at, &name, nullptr);
    batch[name] = values;
    if (column.splits.size() || column.steps.size() || column.missing.size())
      layouts[nb::int_(number)] = with_layout(column);
  });
  return {batch, layouts};
}

std::tuple<int, Shape, nb::object> stack_tensors(const Spans& messages, int dtype,
                                                 std::optional<Shape> shape, size_t max_bytes) {
  Buffer out;
  without_gil([&] {
    for_each_row(messages.items.size(), [&](size_t row) {
      TensorType type =
          read_tensor(messages.items[row], dtype, shape ? &*shape : nullptr, max_bytes, out);
      dtype = type.dtype;
      shape = std::move(type.shape);
      if (row == 0 && out.size() <= messages.items[0].size()) {
        out.room(checked_size(messages.items.size() - 1, out.size()));
      }
    });
  });
  return {dtype, shape.value_or(Shape{}),
          dtype == kStringDtype ? values_to_python(Kind::kBytes, std::move(out), messages.owner)
                                : nb::object(to_array<uint8_t>(std::move(out)))};
}

template <class Feature>
nb::object read_one(const Feature& feature) {
  Buffer values;
  const Kind kind = read_feature(feature, values);
  if (kind == Kind::kNone) return nb::none();
  if (kind != Kind::kBytes) return values_to_python(kind, std::move(values), {});
  nb::list strings;
  for (Bytes item : values.items<Bytes>()) strings.append(to_bytes(item));
  return strings;
}

nb::tuple read_row(nb::handle record, size_t max_features) {
  const View view(record);
  nb::dict sections[2];
  for_each_entry(view.bytes(), Lists::kIfPresent, [&](Section section, const Entry& entry) {
    nb::list steps;
    if (section == kLists) for_each_step(entry, [&](Bytes step) { steps.append(read_one(step)); });
    sections[section][key_to_python(as_string(entry.key))] =
        section == kLists ? steps : read_one(entry);
    if (sections[kFeatures].size() + sections[kLists].size() > max_features) {
      throw Fault{"too_many_features", "", static_cast<int64_t>(max_features)};
    }
  });
  return nb::make_tuple(sections[kFeatures], sections[kLists]);
}

void bind_survey(nb::module_& module) {
  nb::class_<FeatureFacts>(module, "FeatureFacts")
      .def_prop_ro("key", [](const FeatureFacts& facts) { return key_to_python(facts.key); })
      .def_prop_ro("in_lists", [](const FeatureFacts& facts) { return facts.section == kLists; })
      .def_ro("kind", &FeatureFacts::kind)
      .def_ro("records", &FeatureFacts::records)
      .def_ro("fewest", &FeatureFacts::fewest)
      .def_ro("most", &FeatureFacts::most)
      .def_prop_ro(
          "tensor",
          [](const FeatureFacts& facts) -> std::optional<std::pair<int, std::optional<Shape>>> {
            if (!facts.all_tensors || !facts.tensor) return std::nullopt;
            return std::pair{facts.tensor->dtype,
                             facts.same_shape ? std::optional{facts.tensor->shape} : std::nullopt};
          });
  nb::class_<Survey>(module, "Survey", "Not for use by two threads at once.")
      .def(
          "__init__",
          [](Survey* self, size_t max_features, const std::optional<std::vector<nb::str>>& wanted,
             const std::vector<nb::str>& ignored) {
            new (self) Survey(max_features, wanted ? std::optional{key_set(*wanted)} : std::nullopt,
                              key_set(ignored));
          },
          "max_features"_a, "wanted"_a.none(), "ignored"_a = nb::tuple())
      .def(
          "add",
          [](Survey& self, const Spans& records) { without_gil([&] { self.add(records.items); }); },
          "records"_a)
      .def_prop_ro("records", &Survey::records)
      .def("facts", [](const Survey& self) { return self.facts(); });
}

}  // namespace

void bind_decode(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("NONE", Kind::kNone)
      .value("BYTES", Kind::kBytes)
      .value("FLOAT", Kind::kFloat)
      .value("INT64", Kind::kInt64);
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", &make_decoder, "columns"_a, "closed"_a, "casts"_a = nb::tuple(),
           "Each column is (key, in_lists, kind, fixed, count, fill). `casts` numbers those that "
           "take both numeric kinds.")
      .def("decode", &decode, "records"_a,
           "Returns (values, splits, steps, missing) for each column.")
      .def("decode_named", &decode_named, "records"_a, "names"_a, "packed"_a,
           "Returns the values by name, and (splits, steps, missing) by the number of each column "
           "that has any. Those that `packed` numbers, each with whether it is text, may come as "
           "ShortStrings.");
  module.def("stack_tensors", &stack_tensors, "messages"_a, "dtype"_a, "shape"_a.none(),
             "max_bytes"_a,
             "Returns the dtype code, the shape and the elements of tensors that agree in both.");
  module.def("read_row", &read_row, "record"_a, "max_features"_a,
             "Returns the features and the feature lists; a Feature with no kind is None.");
  module.def("varint_paths", &varint_paths);
  module.def("use_varint_path", &use_varint_path, "name"_a);
  bind_survey(module);
}

}  // namespace recmill::glue
