#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "deflate/inflater.h"
#include "deflate/reuse.h"
#include "glue.h"

namespace recmill::glue {
namespace {

using namespace deflate;

// New bytes, whose buffer has some history before them, and any matches, one in each number.
using Piece = std::pair<MemoryView, std::optional<Array<int64_t>>>;
using Pieces = std::vector<std::pair<int64_t, Int64s>>;
static_assert(sizeof(Match) == sizeof(int64_t));

Piece to_piece(Inflated&& inflated) {
  Piece piece{to_memory_view(std::move(inflated.buffer), inflated.start), {}};
  if (inflated.matches.size()) piece.second = to_array<int64_t>(std::move(inflated.matches));
  return piece;
}

std::vector<PieceMatches> as_matches(const Pieces& pieces) {
  std::vector<PieceMatches> all;
  for (const auto& [start, matches] : pieces) {
    all.push_back({start, {reinterpret_cast<const Match*>(matches.data()), matches.size()}});
  }
  return all;
}

struct Ahead {
  std::shared_ptr<const DecodedBlocks> blocks;
};

std::optional<Ahead> decode_ahead(nb::handle data) {
  const View view(data);
  auto blocks = without_gil([&] { return Inflater::decode_ahead(view.bytes()); });
  if (!blocks) return std::nullopt;
  return Ahead{std::make_shared<const DecodedBlocks>(std::move(*blocks))};
}

void bind_inflater(nb::module_& module) {
  nb::class_<Ahead>(module, "DecodedBlocks", "Deflate blocks whose matches are not yet copied.");
  module.def("decode_ahead", &decode_ahead, "data"_a,
             "The blocks that seem to lie in a stretch from the middle of a stream.");
  nb::class_<Inflater>(module, "Inflater", "Of bare deflate data. For one thread at a time.")
      .def(nb::init<bool>(), "lists_matches"_a)
      .def(
          "inflate",
          [](Inflater& self, nb::handle data, size_t wanted, const Ahead* ahead) {
            const View view(data);
            Bytes unused = view.bytes();
            Piece piece = to_piece(without_gil(
                [&] { return self.inflate(unused, wanted, ahead ? ahead->blocks : nullptr); }));
            return std::pair(std::move(piece), view.bytes().size() - unused.size());
          },
          "data"_a, "wanted"_a, "ahead"_a.none() = nb::none(),
          "Bytes and their matches, and how much data it used. Too few if it cannot go on. `ahead` "
          "must come from bytes that end as `data` does.")
      .def(
          "pass_over", [](Inflater& self, nb::handle data) { self.pass(View(data).bytes()); },
          "inflated"_a, "Goes on as if it had been fed whole blocks that hold these bytes.")
      .def_prop_ro("is_damaged", &Inflater::is_damaged)
      .def_prop_ro("has_ended", &Inflater::has_ended)
      .def_prop_ro("is_between_blocks", &Inflater::is_between_blocks)
      .def_prop_ro("flushed_at", &Inflater::flushed_at);
  module.def(
      "find_flush_end",
      [](nb::handle data) {
        const View view(data);
        return without_gil([&] { return find_flush_end(view.bytes()); });
      },
      "data"_a, "Where the first flush marker ends, or 0.");
  module.def(
      "inflate_alone",
      [](nb::handle data, size_t most, bool lists_matches) -> std::optional<Piece> {
        const View view(data);
        auto inflated =
            without_gil([&] { return inflate_alone(view.bytes(), most, lists_matches); });
        if (!inflated) return std::nullopt;
        return to_piece(std::move(*inflated));
      },
      "data"_a, "most"_a, "lists_matches"_a,
      "As `Inflater.inflate`, if the data is whole blocks that refer to nothing before.");
}

void bind_hints(nb::module_& module) {
  nb::class_<Hints>(module, "Hints", "Where the matches in some frames are likely to be.")
      .def(
          "__init__",
          [](Hints* self, const Spans& records, const Int64s& offsets, const Pieces& pieces) {
            const std::vector<PieceMatches> matches = as_matches(pieces);
            without_gil(
                [&] { new (self) Hints({records.items, offsets, matches}, records.items, {}); });
          },
          "records"_a, "offsets"_a, "pieces"_a, "For records that are written as they were.");
  module.def(
      "splice_with_hints",
      [](const Splicer& splicer, const Spans& records, const Spans* additions,
         const Int64s& offsets, const Pieces& pieces) {
        const std::vector<PieceMatches> matches = as_matches(pieces);
        Spliced done;
        Hints hints = without_gil([&] {
          done = splicer.splice(records.items,
                                additions ? additions->items : std::span<const Bytes>{}, true);
          return Hints({records.items, offsets, matches}, done.frames.payloads(), done.shifts);
        });
        return std::pair{to_spans(std::move(done.frames)), std::move(hints)};
      },
      "splicer"_a, "records"_a, "additions"_a.none(), "offsets"_a, "pieces"_a);
  module.def(
      "deflate_hinted",
      [](nb::handle block, const std::vector<std::pair<const Hints*, int64_t>>& given,
         size_t sample_bytes) -> std::optional<std::tuple<Array<uint8_t>, size_t, size_t, size_t>> {
        const View view(block);
        std::vector<PlacedHints> hints;
        for (const auto& [each, start] : given) {
          if (!each) throw nb::type_error("expected Hints");
          hints.push_back({each, start});
        }
        auto done = without_gil([&] { return deflate_hinted(view.bytes(), hints, sample_bytes); });
        if (!done) return std::nullopt;
        return std::tuple{to_array<uint8_t>(std::move(done->data)), done->sample_start,
                          done->sample_stop, done->sample_size};
      },
      "block"_a, "hints"_a, "sample_bytes"_a,
      "The data, and a sample's start, stop and deflated size. None if too few hints are right.");
}

}  // namespace

void bind_deflate(nb::module_& module) {
  bind_inflater(module);
  bind_hints(module);
}

}  // namespace recmill::glue
