// Tests of the kernels without Python, to run on other CPUs and under ThreadSanitizer.
#include <signal.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "decode.h"
#include "file_set.h"
#include "gather.h"
#include "order.h"
#include "reference_pack.h"
#include "reference_ranges.h"
#include "salvage.h"
#include "splice.h"
#include "survey.h"

using namespace recmill;
using namespace recmill::checks;

void test_deflate();  // in deflate_test.cpp
void test_images();   // in image_test.cpp

namespace {

constexpr size_t kRows = 3000;

void test_crc() {
  std::mt19937 random(0);
  std::vector<uint8_t> bytes(20000);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  for (const std::string& path : crc32c_paths()) {
    use_crc32c_path(path);
    REQUIRE(crc32c(as_bytes("123456789")) == 0xE3069283);
    uint32_t expected = UINT32_MAX;
    for (size_t size = 0; size + 3 < bytes.size(); ++size) {
      if (size < 1100 || size % 97 == 0) REQUIRE(crc32c({&bytes[3], size}) == ~expected);
      expected ^= bytes[3 + size];
      for (int bit = 0; bit < 8; ++bit) expected = expected >> 1 ^ (expected & 1) * 0x82F63B78;
    }
    std::printf("CRC32C: %s\n", path.c_str());
  }
  use_crc32c_path(crc32c_paths().front());
}

void test_varints() {
  std::mt19937_64 random(0);
  for (const int most_bits : {7, 16, 28, 30, 64}) {
    std::vector<uint8_t> packed(1000 * kLongestVarint);
    uint8_t* end = packed.data();
    for (int i = 0; i < 1000; ++i) end = put_varint(end, random() >> (63 - random() % most_bits));
    check_varints({packed.data(), end});
  }
}

void test_order() {
  std::vector<int64_t> positions(1025), order(1025);
  std::iota(positions.begin(), positions.end(), 0);
  permute(positions, positions.size(), 7, order.data());
  REQUIRE(std::is_permutation(order.begin(), order.end(), positions.begin()));
  REQUIRE(order[0] == 258 && order[1024] == 353);  // the same on every CPU
}

void test_pack() {
  std::mt19937 random(0);
  std::vector<uint8_t> bytes(600);
  std::iota(bytes.begin(), bytes.end(), 1);
  const Bytes tables[] = {Bytes(bytes).first(400), Bytes(bytes).last(400)};
  std::vector<int64_t> counts(50), sizes, sources, starts;
  for (int64_t& count : counts) {
    for (int64_t room = 20, size; (size = random() % 12) <= room; room -= size, ++count) {
      sizes.push_back(size), sources.push_back(random() % 2), starts.push_back(random() % 39);
    }
  }
  for (const size_t item_size : {1, 3, 8, 16}) {
    REQUIRE(check_pack({counts, sizes, 20}, tables, item_size, sources, starts) ==
            (item_size < 16));
  }
  REQUIRE(!check_pack({counts, sizes, 19}, tables, 1, sources, starts));
  for (const size_t group : {0, 1, 7, 64, 1000}) {
    for (const int64_t length : {10, 11, 40}) check_first_fit(sizes, length, group);
  }
}

// Some records are longer than the scanner reads at once, and some hold whole frames.
void test_ranges() {
  std::mt19937 random(0);
  const std::vector<uint8_t> filler(600'000, 7);
  const Frames inner = frame_payloads(std::array{as_bytes("nested")});
  std::vector<Bytes> payloads;
  for (size_t i = 0; i < 200; ++i) {
    const size_t size = i % 90 == 50 ? filler.size() - i : i % 9 * (random() % 100);
    payloads.push_back(i % 10 == 3 ? inner.buffer.bytes() : Bytes(filler).first(size));
  }
  const Frames frames = frame_payloads(payloads);
  const Bytes bytes = frames.buffer.bytes();
  frames.buffer.data()[bytes.size() - 200'000] ^= 1;  // in record 140
  const TemporaryFile file(bytes);
  const RangeScanner scanner(file.version(), std::ssize(bytes), filler.size());
  REQUIRE(check_range(scanner, bytes, filler.size(), {0, bytes.size(), 1 << 21, true}) == 140);
  check_skim(scanner, bytes, filler.size(), 200);
  const auto work = [&](size_t first) {
    for (size_t i = first; i < payloads.size(); i += 20) {
      const size_t at = frames.payloads()[i].data() - kHeaderSize - bytes.data();
      const size_t stop = std::min(at + 70'000, bytes.size());
      check_range(scanner, bytes, filler.size(), {at, stop, 3000, true});
      check_range(scanner, bytes, filler.size(), {at + 1, stop, 700'000, false});
    }
  };
  {
    const std::jthread other(work, 3);
    work(10);
  }
  file.cut(1000);
  REQUIRE(!attempt([&] { return scanner.scan(0, 2000, 2000, true); }));
}

// Large enough to be written past the cache, with pieces that start at every alignment.
void test_large_column() {
  std::mt19937 random(0);
  std::vector<uint8_t> bytes(3000);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  std::vector<Bytes> values(4000);
  for (Bytes& value : values) value = Bytes(bytes).subspan(random() % 1500).first(random() % 1500);
  const Buffer column = join_column(values, std::nullopt);
  REQUIRE(column.size() > 2 << 20);
  REQUIRE(std::ranges::equal(column.bytes(), join_pieces(values).bytes()));
  REQUIRE(!attempt([&] { return join_column(values, values[0].size()); }));
}

Frames encode(std::string key, Values values, size_t width, Bytes present = {}) {
  const SourceColumn column{std::move(key), values, width, {}, {}, present};
  return encode_columns({&column, 1}, 0, values.count / width);
}

template <class T>
Values values_of(Kind kind, const std::vector<T>& items) {
  return {kind, reinterpret_cast<const uint8_t*>(items.data()), items.size()};
}

// A presence mask makes a column take the general way.
void test_short_entries() {
  const std::vector<uint8_t> text(140, 'x'), present(140, 1);
  std::vector<Bytes> strings;
  std::vector<uint64_t> numbers;
  for (size_t i = 0; i < text.size(); ++i) {
    strings.push_back(Bytes(text).first(i));
    numbers.push_back(UINT64_MAX >> i % 64);
  }
  for (const Values& values : {values_of(Kind::kBytes, strings), values_of(Kind::kInt64, numbers),
                               values_of(Kind::kFloat, numbers)}) {
    for (const size_t size : {0, 22, 23, 54, 55}) {
      const std::string key(size, 'k');
      REQUIRE(std::ranges::equal(encode(key, values, 1).buffer.bytes(),
                                 encode(key, values, 1, present).buffer.bytes()));
    }
  }
}

void test_cast() {
  const auto cast = [](Values values, Kind kind) {
    const Frames frames = encode("a", values, 2);
    const Decoder decoder({{"a", kFeatures, kind, true, 2, false, {}, true}}, true);
    return attempt([&] { return std::move(decoder.decode(frames.payloads())[0].values); });
  };
  const std::vector<int64_t> ints{0, -3, 1 << 24, INT64_MIN};
  const std::vector<float> floats{0, -3, 0x1p24f, -0x1p63f};
  const auto as_floats = cast(values_of(Kind::kInt64, ints), Kind::kFloat);
  const auto as_ints = cast(values_of(Kind::kFloat, floats), Kind::kInt64);
  REQUIRE(as_floats && std::ranges::equal(as_floats->items<float>(), floats));
  REQUIRE(as_ints && std::ranges::equal(as_ints->items<int64_t>(), ints));
  // CPUs differ in what they make of a float that is out of range.
  for (const int64_t whole : {int64_t{(1 << 24) + 1}, INT64_MAX}) {
    REQUIRE(!cast(values_of(Kind::kInt64, std::vector{whole, whole}), Kind::kFloat));
  }
  for (const float real : {0.5f, 0x1p63f, -0x1p64f, NAN, INFINITY}) {
    REQUIRE(!cast(values_of(Kind::kFloat, std::vector{real, real}), Kind::kInt64));
  }

  std::vector<Bytes> records;
  const Frames kinds[] = {encode("a", values_of(Kind::kInt64, ints), 4),
                          encode("a", values_of(Kind::kFloat, floats), 4)};
  for (const Frames& frames : kinds) records.push_back(frames.payloads()[0]);
  REQUIRE(!attempt([&] { return Survey(9).add(records), true; }));
  REQUIRE(attempt([&] { return Survey(9, {}, {"a"}).add(records), true; }));
}

// A record that is set aside, for another to go first, ends as if it had never been moved.
void test_builder() {
  const std::vector<int64_t> numbers(200, 300);
  const auto begin = [&](RecordBuilder& builder, size_t count) {
    builder.begin_record();
    builder.begin_section(kFeatures);
    builder.add_feature(as_bytes("a"),
                        {Kind::kInt64, values_of(Kind::kInt64, numbers).items, count});
  };
  const auto end = [](RecordBuilder& builder) { builder.end_section(), builder.end_record(); };
  RecordBuilder plain, interrupted;
  begin(plain, 200), end(plain), begin(plain, 1), end(plain);
  begin(interrupted, 1);
  const auto unfinished = interrupted.set_aside();
  begin(interrupted, 200), end(interrupted);
  interrupted.resume(unfinished), end(interrupted);
  REQUIRE(std::ranges::equal(plain.out().bytes(), interrupted.out().bytes()));
}

struct Table {
  Table() {
    std::mt19937_64 random(0);
    for (size_t i = 0; i < 2 * kRows; ++i) numbers.push_back(random() >> random() % 64);
    const auto* items = reinterpret_cast<const uint8_t*>(numbers.data());
    const SourceColumn columns[] = {{"number", {Kind::kInt64, items, kRows}, 1, {}, {}, {}},
                                    {"float", {Kind::kFloat, items, kRows}, 1, {}, {}, {}},
                                    {"pair", {Kind::kInt64, items, 2 * kRows}, 2, {}, {}, {}}};
    frames = encode_columns(columns, 0, kRows);
  }

  void check(std::span<const Bytes> records) const {
    const std::vector<Column> columns = decoder.decode(records);
    for (size_t i = 0; i < 3; ++i) {
      const size_t size = kRows * std::array{8, 4, 16}[i];
      REQUIRE(columns[i].values.size() == size &&
              std::memcmp(columns[i].values.data(), numbers.data(), size) == 0);
    }
  }

  std::vector<uint64_t> numbers;
  Frames frames;
  Decoder decoder{{{"number", kFeatures, Kind::kInt64, true, 1, false, {}},
                   {"float", kFeatures, Kind::kFloat, true, 1, false, {}},
                   {"pair", kFeatures, Kind::kInt64, false, 1, false, {}}},
                  true};
};

void test_damage(const Table& table) {
  std::vector<uint8_t> bytes(table.frames.buffer.data(), table.frames.buffer.end());
  bytes[bytes.size() / 2] ^= 1;
  REQUIRE(scan_frames(bytes, 1000).problem != nullptr);
  REQUIRE(salvage_frames(bytes, 0, true, 1000).payloads.size() == kRows - 1);
}

// A set of many files watches for changes in another way than one of a few.
void test_threads_and_files(const Table& table, size_t copies) {
  const TemporaryFile file(table.frames.buffer.bytes());
  std::vector<int64_t> firsts, offsets, records;
  for (size_t copy = 0; copy < copies; ++copy) {
    firsts.push_back(static_cast<int64_t>(copy * kRows));
    for (Bytes payload : table.frames.payloads()) {
      offsets.push_back(payload.data() - kHeaderSize - table.frames.buffer.data());
    }
    offsets.push_back(file.version().size);
  }
  for (size_t row = 0; row < kRows; ++row) records.push_back(firsts[row % copies] + row);
  FileSet set(std::vector(copies, file.version()), true);
  const Splicer splicer({{"other", Action::kDrop, ""}}, false);
  const auto work = [&] {
    for (int i = 0; i < 10; ++i) {
      const auto [read, sizes] = set.read_frames(firsts, offsets, records);
      table.check(splicer.splice(check_frames(read.bytes(), sizes, false), {}).frames.payloads());
    }
  };
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back(work);
  for (std::thread& thread : threads) thread.join();

  file.cut(0);
  REQUIRE(!attempt([&] { return set.read_frames(firsts, offsets, records); }));
  // ThreadSanitizer blocks all signals in a handler, and jumping out of one leaves them so.
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

int main() {
  test_crc();
  test_varints();
  test_order();
  test_pack();
  test_ranges();
  test_large_column();
  test_short_entries();
  test_cast();
  test_builder();
  test_deflate();
  test_images();
  const Table table;
  table.check(table.frames.payloads());
  test_damage(table);
  for (const size_t copies : {1, 20}) test_threads_and_files(table, copies);
  std::puts("the kernels pass");
}
