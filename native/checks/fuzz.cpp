// libFuzzer targets for every parser; RECMILL_FUZZ_TARGET picks one. Besides what the sanitizers
// see, each checks the quick paths against the plain reading in reference.h.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "decode.h"
#include "encode.h"
#include "idx.h"
#include "reference.h"
#include "reference_pack.h"
#include "reference_ranges.h"
#include "salvage.h"
#include "splice.h"
#include "survey.h"

using namespace recmill;
using namespace recmill::checks;

namespace {

constexpr uint64_t kLongestRecord = 1 << 20;
const std::string kKeys[] = {"a", "label", "float_00", "image/object/bbox/xmin",
                             std::string(40, 'k')};

// Each record in memory of its own, so that reading past one is seen.
struct Input {
  explicit Input(Bytes data) {
    constexpr std::string_view kSeparator = "<>";
    for (const std::string all = as_string(data); auto part : split(all, kSeparator)) {
      copies.emplace_back(part.begin(), part.end());
    }
    records.assign(copies.begin(), copies.end());
  }
  static std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
    std::vector<std::string_view> parts;
    for (size_t at; (at = text.find(separator)) != text.npos;
         text.remove_prefix(at + separator.size())) {
      parts.push_back(text.substr(0, at));
    }
    parts.push_back(text);
    return parts;
  }
  std::vector<std::vector<uint8_t>> copies;
  std::vector<Bytes> records;
};

// The fuzzer cannot guess a CRC, so wherever the input says "CRC!" one is put in.
std::vector<uint8_t> with_checksums(Bytes data) {
  std::vector<uint8_t> bytes(data.begin(), data.end());
  for (size_t at = bytes.size(); at-- > 0;) {
    if (bytes.size() - at < kHeaderSize || std::memcmp(&bytes[at + 8], "CRC!", 4) != 0) continue;
    const uint64_t length = load<uint64_t>(&bytes[at]);
    store(&bytes[at + 8], mask_crc(crc32c({&bytes[at], 8})));
    if (length < bytes.size() && at + kFrameSize + length <= bytes.size() &&
        bytes[at + kHeaderSize + length] == 'C') {
      seal_frame(&bytes[at], length);
    }
  }
  return bytes;
}

void require_sound(Bytes payload) {
  const Frames again = frame_payloads({&payload, 1});
  REQUIRE(std::memcmp(again.buffer.data(), payload.data() - kHeaderSize, again.buffer.size()) == 0);
}

void fuzz_framing(Bytes data) {
  const std::vector<uint8_t> bytes = with_checksums(data);
  const Scan scan = scan_frames(bytes, kLongestRecord);
  std::vector<int64_t> slots;
  for (Bytes payload : scan.payloads) {
    require_sound(payload);
    slots.push_back(static_cast<int64_t>(payload.size() + kFrameSize));
  }
  REQUIRE(frame_payloads(scan.payloads).buffer.size() == scan.consumed);
  REQUIRE(check_frames(bytes, slots, false).size() == slots.size());
  if (bytes.size() - scan.consumed < kFrameSize) return;
  slots.push_back(static_cast<int64_t>(bytes.size() - scan.consumed));
  REQUIRE(!attempt([&] { return check_frames(bytes, slots, true); }));
}

std::vector<size_t> salvage_in_pieces(Bytes bytes, size_t piece) {
  std::vector<size_t> offsets;
  bool in_step = true;
  for (size_t start = 0, stop = 0; start < bytes.size();) {
    stop = std::min(stop + piece, bytes.size());
    const std::vector<uint8_t> window(bytes.begin() + start, bytes.begin() + stop);
    const Salvage found = salvage_frames(window, bytes.size() - stop, in_step, kLongestRecord);
    for (Bytes payload : found.payloads) {
      require_sound(payload);
      offsets.push_back(start + static_cast<size_t>(payload.data() - window.data()));
    }
    REQUIRE(found.consumed <= window.size() &&
            (stop < bytes.size() || found.consumed == window.size()));
    start += found.consumed;
    in_step = found.in_step;
  }
  return offsets;
}

void fuzz_salvage(Bytes data) {
  if (data.empty()) return;
  const std::vector<uint8_t> bytes = with_checksums(data);
  const std::vector<size_t> offsets = salvage_in_pieces(bytes, bytes.size());
  REQUIRE(offsets == salvage_in_pieces(bytes, 7 + data.back()));
  REQUIRE(offsets.size() >= scan_frames(bytes, kLongestRecord).payloads.size());
}

// The last bytes choose the range. Now and then they also put a record or junk before the rest
// that is longer than the scanner reads at once.
void fuzz_ranges(Bytes data) {
  constexpr size_t kChoices = 7;
  if (data.size() <= kChoices) return;
  const Bytes choices = data.last(kChoices);
  const auto pick = [&](size_t at, size_t end) { return load<uint16_t>(&choices[at]) % end; };
  const uint8_t flags = choices[6];
  std::vector<uint8_t> bytes = with_checksums(data.first(data.size() - kChoices));
  const size_t own = bytes.size();
  if (crc32c(data) % 64 == 0) {  // by chance, or the fuzzer would dwell on these slow cases
    const std::vector<uint8_t> filler((flags & 2 ? 256 << 10 : 64 << 10) - 40 + own, choices[0]);
    const Frames frame = frame_payloads(std::array{Bytes(filler)});
    bytes.insert(bytes.begin(), frame.buffer.data() + !(flags & 2), frame.buffer.end());
  }
  const size_t added = bytes.size() - own, start = pick(0, own);
  const size_t stop = added + start + 1 + pick(2, own - start);
  const size_t capacity = pick(4, 2 * own) + (choices[5] & 128 ? added : 0);
  const uint64_t max_length = choices[3] & 128 ? 100 : kLongestRecord;
  const Bytes readable = Bytes(bytes).first(choices[1] & 128 ? stop : bytes.size());
  const TemporaryFile file(bytes);
  const RangeScanner scanner(file.version(), std::ssize(readable), max_length);
  check_range(scanner, readable, max_length, {added ? 0 : start, stop, capacity, flags % 2 == 1});
  check_skim(scanner, readable, max_length, flags);
}

// Each byte is a small number, or else one of those that overflow.
void fuzz_pack(Bytes data) {
  const Input input(data);
  if (input.records.size() < 5 || input.records[0].size() < 3) return;
  const auto numbers = [&](size_t part) {
    constexpr int64_t kWild[] = {-1, INT64_MIN, INT64_MAX, int64_t{1} << 62, int64_t{1} << 32};
    std::vector<int64_t> found;
    for (uint8_t byte : input.records[part]) found.push_back(byte > 250 ? kWild[byte - 251] : byte);
    return found;
  };
  const Bytes choices = input.records[0];
  auto counts = numbers(1), sizes = numbers(2), sources = numbers(3), starts = numbers(4);
  sources.resize(sizes.size()), starts.resize(sizes.size());
  check_first_fit(sizes, numbers(0)[0], choices[1]);
  check_pack({counts, sizes, choices[0]}, std::span(input.records).subspan(5), 1 + choices[2] % 8,
             sources, starts);
}

void check_column(const ColumnSpec& spec, std::span<const Bytes> records) {
  const auto columns = attempt([&] { return Decoder({spec}, false).decode(records); });
  std::vector<std::string> expected;
  bool fits = true;
  for (Bytes record : records) {
    const auto message = attempt([&] {
      return read_message(record, spec.section == kLists ? Lists::kExpected : Lists::kIfPresent);
    });
    if (!message) return;  // features that are not asked for may be malformed
    const auto found = message->find({spec.section, spec.key});
    if (found == message->end()) {
      fits &= !message->contains({spec.section == kLists ? kFeatures : kLists, spec.key});
      fits &= !spec.fixed || spec.section == kLists;
      continue;
    }
    for (const Feature& feature : found->second) {
      fits &= feature.kind == spec.kind || (feature.kind == Kind::kNone && !spec.fixed);
      fits &= spec.fixed ? feature.values.size() == spec.count
                         : feature.values.size() % spec.count == 0;
      expected.insert(expected.end(), feature.values.begin(), feature.values.end());
    }
  }
  REQUIRE(fits == columns.has_value());
  REQUIRE(!fits || as_strings(spec.kind, columns->front().values) == expected);
}

// Numbers that are read as the other kind keep their values.
void check_cast(const ColumnSpec& spec, std::span<const Bytes> records) {
  if (spec.kind == Kind::kBytes) return;
  ColumnSpec other = spec;
  other.kind = spec.kind == Kind::kInt64 ? Kind::kFloat : Kind::kInt64;
  other.cast = true;
  const auto stored = attempt([&] { return Decoder({spec}, false).decode(records); });
  const auto cast = attempt([&] { return Decoder({other}, false).decode(records); });
  if (!stored || !cast) return;
  const bool from_ints = spec.kind == Kind::kInt64;
  const auto ints = (from_ints ? stored : cast)->front().values.items<int64_t>();
  const auto floats = (from_ints ? cast : stored)->front().values.items<float>();
  REQUIRE(std::ranges::equal(ints, floats, [](int64_t whole, float real) {
    return static_cast<long double>(whole) == static_cast<long double>(real);
  }));
}

void fuzz_section(Section section, Bytes data) {
  const Input input(data);
  Survey survey(50);
  attempt([&] { return survey.add(input.records), true; });
  std::vector<ColumnSpec> all;
  for (const FeatureFacts& facts : survey.facts()) {
    if (facts.kind == Kind::kNone || facts.section != section || all.size() == 4) continue;
    const bool is_fixed =
        facts.fewest == facts.most && (section == kLists || facts.records == survey.records());
    all.push_back({facts.key, section, facts.kind, is_fixed, is_fixed ? facts.most : 1, false, {}});
    check_column(all.back(), input.records);
  }
  attempt([&] { return Decoder(all, true).decode(input.records); });
  for (const ColumnSpec& spec : all) check_cast(spec, input.records);
  const size_t choice = data.size();
  check_column({kKeys[choice % 5],
                section,
                static_cast<Kind>(1 + choice % 3),
                choice % 2 == 0,
                1 + choice % 7 / 6,
                false,
                {}},
               input.records);
}

// Rows enough that most of a vector's are read in place, and the last through the scratch buffer.
void fuzz_vectors(Bytes data) {
  check_varints(data);
  const auto values = attempt([&] { return read_varints(data); });
  if (!values || values->size() < 8) return;
  const Kind kind = data.size() % 4 ? Kind::kInt64 : Kind::kFloat;
  const size_t count = values->size() - (data.size() % 3 == 0);
  const auto* items = reinterpret_cast<const uint8_t*>(values->data());
  RecordBuilder builder;
  for (size_t row = 0; row < 3 + kVarintSlack / (count * item_size(kind)); ++row) {
    builder.begin_record();
    builder.begin_section(kFeatures);
    builder.add_feature(as_bytes("a"), {kind, items, row == data[0] ? values->size() : count});
    builder.end_section();
    builder.end_record();
  }
  const Frames frames = builder.finish();
  const std::vector<Bytes> records = frames.payloads();
  const auto columns = attempt([&] {
    return Decoder({{"a", kFeatures, kind, true, count, false, {}}}, true).decode(records);
  });
  REQUIRE(columns.has_value() == (count == values->size() || data[0] >= records.size()));
  if (!columns) return;
  const size_t size = count * item_size(kind);
  const Buffer& found = columns->front().values;
  REQUIRE(found.size() == size * records.size());
  for (size_t at = 0; at < found.size(); at += size)
    REQUIRE(std::memcmp(found.data() + at, items, size) == 0);
}

// A column of one value a row has the same bytes whether it takes the short way or, because it has
// a presence mask, the general one. The first piece is the key.
void fuzz_scalars(Bytes data) {
  const Input input(data);
  const auto* strings = reinterpret_cast<const uint8_t*>(input.records.data());
  const size_t numbers = std::min<size_t>(data.size() / 8, 32);
  for (const Values& values :
       {Values{Kind::kBytes, strings, input.records.size()},
        Values{Kind::kInt64, data.data(), numbers}, Values{Kind::kFloat, data.data(), numbers}}) {
    const std::vector<uint8_t> present(values.count, 1);
    const SourceColumn quick{as_string(input.records[0]), values, 1, {}, {}, {}};
    const SourceColumn plain{quick.key, values, 1, {}, {}, present};
    const Frames found = encode_columns(std::vector{quick, quick}, 0, values.count);
    const Frames expected = encode_columns(std::vector{plain, plain}, 0, values.count);
    REQUIRE(as_string(found.buffer.bytes()) == as_string(expected.buffer.bytes()));
  }
}

void fuzz_tensor(Bytes data) {
  Buffer out;
  const auto strict = strict_tensor_type(data);
  const auto type = attempt([&] { return read_tensor(data, 0, nullptr, kLongestRecord, out); });
  REQUIRE(out.size() <= kLongestRecord && (!strict || !type || *strict == *type));
  if (type && type->dtype == kStringDtype) as_strings(Kind::kBytes, out);
}

void fuzz_splice(Bytes data) {
  const Input input(data);
  const int64_t seven = 7;
  RecordBuilder builder;
  builder.begin_record();
  builder.begin_section(kFeatures);
  builder.add_feature(as_bytes("new"), {Kind::kInt64, reinterpret_cast<const uint8_t*>(&seven), 1});
  builder.end_section();
  builder.end_record();
  const Frames addition = builder.finish();
  const Splicer splicer({{kKeys[1], Action::kDrop, ""},
                         {kKeys[2], Action::kRename, "renamed"},
                         {"renamed", Action::kRefuse, ""},
                         {"new", Action::kDrop, ""}},
                        false);
  const auto spliced = attempt([&] { return splicer.splice(input.records, addition.payloads()); });
  if (!spliced) return;
  const std::vector<Bytes> results = spliced->frames.payloads();
  REQUIRE(scan_frames(spliced->frames.buffer.bytes(), kLongestRecord).payloads.size() ==
          input.records.size());
  for (size_t row = 0; row < results.size(); ++row) {
    const auto before =
        attempt([&] { return read_message(input.records[row], Lists::kIfPresent); });
    if (!before) continue;
    Message expected = read_message(addition.payloads()[0], Lists::kIfPresent);
    for (const auto& [name, features] : *before) {
      if (name.second == kKeys[1] || name.second == "new") continue;
      expected[{name.first, name.second == kKeys[2] ? "renamed" : name.second}] = features;
    }
    REQUIRE(read_message(results[row], Lists::kIfPresent) == expected);
  }
}

void fuzz_idx(Bytes data) {
  const std::optional<Buffer> offsets = parse_idx(data);
  if (!offsets) return;
  int64_t previous = -int64_t{kFrameSize};
  for (int64_t offset : offsets->items<int64_t>()) {
    REQUIRE(offset - int64_t{kFrameSize} >= std::exchange(previous, offset));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::map<std::string, void (*)(Bytes)> kTargets = {
      {"framing", fuzz_framing},
      {"salvage", fuzz_salvage},
      {"ranges", fuzz_ranges},
      {"pack", fuzz_pack},
      {"example", [](Bytes bytes) { fuzz_section(kFeatures, bytes); }},
      {"sequence", [](Bytes bytes) { fuzz_section(kLists, bytes); }},
      {"vectors", fuzz_vectors},
      {"scalars", fuzz_scalars},
      {"tensor", fuzz_tensor},
      {"splice", fuzz_splice},
      {"idx", fuzz_idx},
  };
  static const char* const name = std::getenv("RECMILL_FUZZ_TARGET");
  static const auto target = kTargets.at(name ? name : "");
  target({data, size});
  return 0;
}
