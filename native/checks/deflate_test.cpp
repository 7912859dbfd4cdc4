// The inflater and the encoder, against a reading of RFC 1951 that takes one bit at a time. The
// fuzzers hold them to zlib, which a build for another CPU cannot link.
#include <random>
#include <thread>

#include "deflate/coder.h"
#include "deflate/inflater.h"
#include "deflate/reuse.h"
#include "reference.h"

using namespace recmill;
using namespace recmill::checks;
using namespace recmill::deflate;

namespace {

using Data = std::vector<uint8_t>;

// For sound data only.
class PlainInflater {
 public:
  explicit PlainInflater(Bytes input) : input_(input) {}

  Data inflate() {
    for (bool is_last = false; !is_last && bit_ < 8 * input_.size();) {
      is_last = bits(1);
      const int type = bits(2);
      type == 0 ? copy_stored() : type == 1 ? read_fixed() : read_dynamic();
    }
    return out_;
  }

 private:
  using Code = std::map<int, int>;  // from a 1 followed by a code's bits, to its symbol

  int bits(int count) {
    int value = 0;
    for (int i = 0; i < count; ++i, ++bit_) {
      REQUIRE(bit_ < 8 * input_.size());
      value |= (input_[bit_ / 8] >> bit_ % 8 & 1) << i;
    }
    return value;
  }
  int number(SymbolRange range) { return range.base + bits(range.extra_bits); }

  static Code code_of(Bytes lengths) {
    Code code;
    for (int length = 1, next = 2; length <= kLongestCode; ++length, next *= 2) {
      for (size_t symbol = 0; symbol < lengths.size(); ++symbol) {
        if (lengths[symbol] == length) code[next++] = static_cast<int>(symbol);
      }
    }
    return code;
  }
  int symbol(const Code& code) {
    int read = 1;
    while (!code.contains(read = 2 * read + bits(1))) REQUIRE(read < 1 << kLongestCode);
    return code.at(read);
  }

  void copy_stored() {
    bit_ += -bit_ % 8;
    int size = bits(16);
    REQUIRE((size ^ bits(16)) == 0xFFFF);
    while (size--) out_.push_back(static_cast<uint8_t>(bits(8)));
  }
  void read_fixed() {
    Data lengths(288, 8);
    std::fill(&lengths[144], &lengths[256], 9);
    std::fill(&lengths[256], &lengths[280], 7);
    read_symbols(code_of(lengths), code_of(Data(32, 5)));
  }
  void read_dynamic() {
    const size_t literals = 257 + bits(5), distances = 1 + bits(5), given = 4 + bits(4);
    Data header(kHeaderSymbols), lengths;
    for (size_t i = 0; i < given; ++i) header[kHeaderOrder[i]] = static_cast<uint8_t>(bits(3));
    for (const Code code = code_of(header); lengths.size() < literals + distances;) {
      const int read = symbol(code);
      const auto length = static_cast<uint8_t>(read < 16 ? read : read == 16 ? lengths.back() : 0);
      lengths.resize(lengths.size() + (read < 16 ? 1 : number(repeat_range(read))), length);
    }
    read_symbols(code_of(Bytes(lengths).first(literals)), code_of(Bytes(lengths).last(distances)));
  }
  void read_symbols(const Code& literals, const Code& distances) {
    for (int read; (read = symbol(literals)) != kEndOfBlock;) {
      if (read < kEndOfBlock) {
        out_.push_back(static_cast<uint8_t>(read));
        continue;
      }
      int length = number(length_range(read - kEndOfBlock - 1));
      const size_t distance = number(distance_range(symbol(distances)));
      while (length--) out_.push_back(out_.at(out_.size() - distance));
    }
  }

  Bytes input_;
  size_t bit_ = 0;
  Data out_;
};

void check_inflating(Bytes input, Bytes expected) {
  REQUIRE(std::ranges::equal(PlainInflater(input).inflate(), expected));
  for (const size_t fed : {size_t{37}, input.size()}) {
    constexpr size_t kWanted = 5000;
    Inflater inflater(fed == 37);
    std::string found;
    for (size_t at = 0; at < input.size(); at += fed) {
      Bytes unused = input.subspan(at, std::min(fed, input.size() - at));
      for (size_t size = kWanted; size >= kWanted;) {
        const Inflated piece = inflater.inflate(unused, kWanted);
        size = piece.bytes().size();
        found += as_string(piece.bytes());
      }
    }
    REQUIRE(found == as_string(expected) && (inflater.has_ended() || inflater.is_between_blocks()));
  }
}

// From zlib: a block of each type, with flushes between them.
constexpr std::string_view kFromZlib =
    "ec923b0ec3300c43afd2de20fe4932729b02dd027468ee8f4ed5e3e0a1e81c4f84423194a8edf6789de7f17cdfaf"
    "f7f3dbcb776b7b4f3413154b5847c246b5c3350402d58600dfbb27f40a8126fa8dea1407c8fa865bb803c214b732"
    "a30c2e5c0803ddc00d162a3304848140c54dc89664358815aa815d13e7715df71fd7ddc8a0488ae44df4411a4e5c"
    "2ed5b684cb3611935fd8ca8c58ecb18a5e0ee2030000fffffa076301000000ffff010600f9ff73746f726564";

void test_zlibs_blocks() {
  std::string text;
  for (int i = 0; i < 60; ++i) {
    text += std::to_string(i * i % 97) + " bottles" + std::string(i % 40 ? 0 : 300, '!') + ";";
  }
  Data input = from_hex(kFromZlib);
  check_inflating(input, as_bytes(text + "\xfe bottlesstored"));
  const auto first = inflate_alone(Bytes(input).first(find_flush_end(input)), text.size(), false);
  REQUIRE(first && as_string(first->bytes()) == text);

  // With their bytes gone, the blocks can come only from what was decoded ahead.
  const auto ahead = std::make_shared<const DecodedBlocks>(Inflater::decode_ahead(input).value());
  Data hollow = input;
  std::fill(hollow.begin(), hollow.end() - (ahead->end + 7) / 8, 0xFF);
  Bytes rest = hollow;
  REQUIRE(as_string(Inflater(false).inflate(rest, 5000, ahead).bytes()) ==
          text + "\xfe bottlesstored");

  input[0] |= 6;  // there is no such type of block
  Inflater inflater(false);
  Bytes unused = input;
  REQUIRE(inflater.inflate(unused, 100).bytes().empty() && inflater.is_damaged());
}

// Greedy, by the last place where the same four bytes stood.
std::vector<Match> find_matches(Bytes data) {
  std::vector<Match> matches;
  std::map<uint32_t, int> seen;
  for (int at = 0, size = static_cast<int>(data.size()); at + 4 <= size;) {
    const auto [place, is_new] = seen.try_emplace(load<uint32_t>(&data[at]), at);
    const int distance = at - std::exchange(place->second, at);
    int length = 0;
    while (!is_new && distance <= kWindow && length < std::min(kLongestMatch, size - at) &&
           data[at + length] == data[at + length - distance]) {
      ++length;
    }
    if (length) matches.push_back({at, uint16_t(length), uint16_t(distance)});
    at += std::max(length, 1);
  }
  return matches;
}

// The way of `edit`: inflate, splice, and deflate with the input's matches.
void test_an_edit() {
  constexpr size_t kRows = 600, kWidth = 50;
  std::mt19937 random(0);
  std::vector<int64_t> numbers;
  while (numbers.size() < kRows * kWidth) {  // some far rarer than others, for long codes
    numbers.push_back(random() % 8 ? int64_t{1000} << std::countr_zero(random()) : random() % 999);
  }
  const Values values{Kind::kInt64, reinterpret_cast<uint8_t*>(numbers.data()), numbers.size()};
  const SourceColumn columns[] = {{"dropped", values, 1, {}, {}, {}},
                                  {"renamed", values, 9, {}, {}, {}},
                                  {"kept", values, kWidth, {}, {}, {}}};
  const Frames old = encode_columns(columns, 0, kRows);
  const std::vector<Match> matches = find_matches(old.buffer.bytes());
  const Buffer stored = code_matches(old.buffer.bytes(), 0, matches);
  check_inflating(stored.bytes(), old.buffer.bytes());

  const auto inflated = inflate_alone(stored.bytes(), old.buffer.size(), true);
  REQUIRE(inflated && std::ranges::equal(inflated->bytes(), old.buffer.bytes()));
  REQUIRE(as_string(inflated->matches.bytes()) ==
          as_string({reinterpret_cast<const uint8_t*>(matches.data()), 8 * matches.size()}));

  const std::vector<Bytes> records = old.payloads();
  std::vector<int64_t> offsets;
  for (Bytes record : records) offsets.push_back(record.data() - kHeaderSize - old.buffer.data());
  const Splicer splicer({{"dropped", Action::kDrop, ""}, {"renamed", Action::kRename, "r"}}, false);
  const Spliced edited = splicer.splice(records, {}, true);
  const PieceMatches piece{0, matches};
  const Hints hints({records, offsets, {&piece, 1}}, edited.frames.payloads(), edited.shifts);
  const auto work = [&](int64_t start) {
    const Bytes block = edited.frames.buffer.bytes().subspan(start);
    const auto done = deflate_hinted(block, std::array{PlacedHints{&hints, -start}}, 2000);
    REQUIRE(done && done->data.size() < stored.size());
    check_inflating(done->data.bytes(), block);
  };
  const std::jthread other(work, 12345);
  work(0);
}

}  // namespace

void test_deflate() {
  test_zlibs_blocks();
  test_an_edit();
}
