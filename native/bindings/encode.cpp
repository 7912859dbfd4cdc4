#include "encode.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "glue.h"
#include "splice.h"

namespace recmill::glue {
namespace {

// Columns as the kernel sees them, and what keeps their memory alive.
class Encoder {
 public:
  void add(nb::str key, Kind kind, nb::handle values, size_t width, nb::handle splits,
           nb::handle steps, nb::handle present, nb::handle prefix) {
    Values all{kind, nullptr, 0, view(prefix)};
    if (kind == Kind::kBytes) {
      const Spans& spans = nb::cast<const Spans&>(values);
      kept_.push_back(nb::borrow(values));
      all.items = reinterpret_cast<const uint8_t*>(spans.items.data());
      all.count = spans.items.size();
    } else {
      const Bytes numbers = view(values);
      all.items = numbers.data();
      all.count = numbers.size() / item_size(kind);
    }
    columns_.push_back(
        {key_from_python(key), all, width, int64s(splits), int64s(steps), view(present)});
  }

  Spans encode(size_t start, size_t stop) const {
    return to_spans(without_gil([&] { return encode_columns(columns_, start, stop); }));
  }

 private:
  Bytes view(nb::handle object) {
    if (object.is_none()) return {};
    const Held held(object);
    kept_.push_back(held.owner);
    return held.bytes;
  }

  std::span<const int64_t> int64s(nb::handle object) {
    const Bytes bytes = view(object);
    return {reinterpret_cast<const int64_t*>(bytes.data()), bytes.size() / 8};
  }

  std::vector<SourceColumn> columns_;
  std::vector<nb::object> kept_;
};

void bind_splicer(nb::module_& module) {
  nb::enum_<Action>(module, "Action")
      .value("KEEP", Action::kKeep)
      .value("DROP", Action::kDrop)
      .value("DROP_FEATURE", Action::kDropFeature)
      .value("DROP_LIST", Action::kDropList)
      .value("RENAME", Action::kRename)
      .value("REFUSE", Action::kRefuse);
  nb::class_<Splicer>(module, "Splicer")
      .def(
          "__init__",
          [](Splicer* self, const std::vector<std::tuple<nb::str, Action, nb::str>>& given,
             bool drop_others) {
            std::vector<Rule> rules;
            for (const auto& [key, action, new_key] : given) {
              rules.push_back({key_from_python(key), action, key_from_python(new_key)});
            }
            new (self) Splicer(std::move(rules), drop_others);
          },
          "rules"_a, "drop_others"_a = false, "Each rule is (key, action, new key).")
      .def(
          "splice",
          [](const Splicer& self, const Spans& records, const Spans* additions) {
            Spliced done = without_gil([&] {
              return self.splice(records.items,
                                 additions ? additions->items : std::span<const Bytes>{});
            });
            return std::pair{to_spans(std::move(done.frames)), std::move(done.matches)};
          },
          "records"_a, "additions"_a.none() = nb::none(),
          "Returns the new records, and how many entries each rule met.");
}

}  // namespace

void bind_encode(nb::module_& module) {
  nb::class_<Encoder>(module, "Encoder", "Add all columns, then encode from any number of threads.")
      .def(nb::init<>())
      .def("add", &Encoder::add, "key"_a, "kind"_a, "values"_a, "width"_a, "splits"_a.none(),
           "steps"_a.none(), "present"_a.none(), "prefix"_a.none())
      .def("encode", &Encoder::encode, "start"_a, "stop"_a);
  bind_splicer(module);
}

}  // namespace recmill::glue
