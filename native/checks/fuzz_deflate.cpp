// libFuzzer targets that hold the inflater and the encoder to zlib; RECMILL_FUZZ_TARGET picks one.
#include <zlib.h>

#include <random>

#include "deflate/inflater.h"
#include "deflate/reuse.h"
#include "framing.h"
#include "reference.h"

namespace recmill::deflate {
namespace {

using Data = std::vector<uint8_t>;
using Random = std::minstd_rand;

constexpr size_t kMostInflated = 1 << 20;

enum class Outcome { kEnded, kCut, kDamaged, kTooLarge };

struct Reading {
  Data data;
  Outcome outcome = Outcome::kCut;
  size_t unread = 0;
  std::vector<Match> matches;
};

Reading read_with_zlib(Bytes input) {
  static Data room(kMostInflated);
  z_stream stream{};
  REQUIRE(inflateInit2(&stream, -15) == Z_OK);
  stream.next_in = const_cast<uint8_t*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = room.data();
  stream.avail_out = kMostInflated;
  const int code = inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  const Outcome outcome = !stream.avail_out      ? Outcome::kTooLarge
                          : code == Z_STREAM_END ? Outcome::kEnded
                          : code == Z_DATA_ERROR ? Outcome::kDamaged
                                                 : Outcome::kCut;
  return {{room.data(), stream.next_out}, outcome, stream.avail_in, {}};
}

// In pieces of random sizes, on both sides.
Reading read_with_kernel(Bytes input, bool lists_matches, Random& random) {
  Reading found;
  Inflater inflater(lists_matches);
  const size_t most_fed = random() % 2 ? input.size() : input.size() / 16;
  const size_t wanted = 500 + random() % (random() % 2 ? 5'000 : 100'000);
  while (!input.empty() && !inflater.has_ended() && !inflater.is_damaged()) {
    const size_t fed = std::min(input.size(), 1 + random() % (most_fed + 1));
    Bytes unused = input.first(fed);
    std::shared_ptr<const DecodedBlocks> ahead;
    if (auto blocks = random() % 2 ? Inflater::decode_ahead(unused) : std::nullopt) {
      ahead = std::make_shared<const DecodedBlocks>(std::move(*blocks));
    }
    for (size_t size = wanted; size >= wanted;) {
      const Inflated piece = inflater.inflate(unused, wanted, ahead);
      for (Match match : piece.matches.items<const Match>()) {
        match.at += static_cast<int32_t>(found.data.size());
        found.matches.push_back(match);
      }
      size = piece.bytes().size();
      found.data.insert(found.data.end(), piece.bytes().begin(), piece.bytes().end());
    }
    REQUIRE(unused.empty() || inflater.has_ended() || inflater.is_damaged());
    input = input.subspan(fed - unused.size());
  }
  if (inflater.is_damaged()) found.outcome = Outcome::kDamaged;
  if (inflater.has_ended()) found.outcome = Outcome::kEnded;
  found.unread = input.size();
  return found;
}

void require_true_matches(Bytes data, std::span<const Match> matches) {
  int done = 0;
  for (const auto [at, length, distance] : matches) {
    REQUIRE(at >= done && length >= kShortestMatch && length <= kLongestMatch);
    REQUIRE(distance >= 1 && distance <= std::min(at, kWindow));
    REQUIRE(static_cast<size_t>(done = at + length) <= data.size());
    REQUIRE(std::memcmp(&data[at], &data[at - distance], length) == 0);
  }
}

Reading compare_readings(Bytes input, bool lists_matches, Random& random) {
  const Reading theirs = read_with_zlib(input);
  if (theirs.outcome == Outcome::kTooLarge) return {};
  Reading ours = read_with_kernel(input, lists_matches, random);
  REQUIRE(ours.data == theirs.data);
  // Of data that is both cut and wrong, either may be noticed first.
  REQUIRE((ours.outcome == Outcome::kEnded) == (theirs.outcome == Outcome::kEnded));
  if (ours.outcome == Outcome::kEnded) REQUIRE(ours.unread == theirs.unread);
  require_true_matches(ours.data, ours.matches);
  if (const auto alone = inflate_alone(input, theirs.data.size(), lists_matches)) {
    REQUIRE(theirs.outcome == Outcome::kCut && std::ranges::equal(alone->bytes(), theirs.data));
  }
  return ours;
}

// Slices of the input, now and then many, so that matches reach across the whole window.
Data stretch(Bytes input, Random& random) {
  Data data(input.begin(), input.end());
  const size_t size = random() % 256 ? 0 : random() % 150'000;
  while (data.size() < size) {
    const size_t start = random() % input.size();
    const Bytes slice = input.subspan(start, 1 + random() % (input.size() - start));
    data.insert(data.end(), slice.begin(), slice.end());
    // Each byte is twice as rare as the last, which makes the longest codes.
    for (size_t count = random() % 64; count > 0; --count) {
      data.push_back(static_cast<uint8_t>(size % 2 ? random() : std::countr_zero(random())));
    }
  }
  return data;
}

// With every type of block, and flushes between them.
Data write_with_zlib(Bytes data, Random& random) {
  z_stream stream{};
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  REQUIRE(deflateInit2(&stream, pick(7), Z_DEFLATED, -15, 1 + pick(6), pick(5)) == Z_OK);
  Data out(2 * data.size() + 1024);
  stream.next_in = const_cast<uint8_t*>(data.data());
  stream.next_out = out.data();
  stream.avail_out = static_cast<uInt>(out.size());
  for (int flushes = pick(4); flushes >= 0; --flushes) {
    const auto left = static_cast<uInt>(data.size() - stream.total_in);
    stream.avail_in = flushes ? random() % (left + 1) : left;
    ::deflate(&stream, flushes ? Z_PARTIAL_FLUSH + pick(3) : Z_FINISH);
  }
  REQUIRE(deflateEnd(&stream) == Z_OK);
  out.resize(stream.total_out);
  return out;
}

void fuzz_inflate(Bytes input, Random& random) {
  const size_t marker = as_string(input).find(std::string_view("\0\0\xff\xff", 4));
  REQUIRE(find_flush_end(input) == (marker == std::string::npos ? 0 : marker + 4));
  compare_readings(input, random() % 2, random);
  const Data data = stretch(input, random);
  Data written = write_with_zlib(data, random);
  const Reading found = compare_readings(written, random() % 2, random);
  REQUIRE(found.outcome == Outcome::kEnded && found.data == data);
  // Headers are where the rules are, and random input seldom gets through one.
  written[random() % std::min<size_t>(written.size(), random() % 2 ? 80 : 1 << 20)] ^=
      static_cast<uint8_t>(1 << random() % 8);
  compare_readings(written, random() % 2, random);
}

// Takes the data for frames, then drops some and cuts and lengthens others.
struct Edit {
  Edit(Bytes data, Random& random) {
    const size_t longest = 1 + (random() % 4 ? data.size() / 8 : data.size());
    for (size_t at = 0; at + kFrameSize <= data.size();) {
      const size_t size = random() % std::min(longest, data.size() - at - kFrameSize + 1);
      if (random() % 8) add(data, at, size, random);
      at += size + kFrameSize;
    }
  }

  void add(Bytes data, size_t at, size_t size, Random& random) {
    const size_t cut = random() % (size + 1), dropped = random() % (size - cut + 1) / 4;
    const Bytes added = data.first(random() % kFrameSize),
                frame = data.subspan(at, size + kFrameSize);
    shifts.push_back({offsets.size(), cut + dropped, cut + added.size()});
    offsets.push_back(static_cast<int64_t>(at));
    old_records.push_back(frame.subspan(kHeaderSize, size));
    new_records.push_back(data.first(size - dropped + added.size()));  // only its size counts
    for (Bytes part :
         {frame.first(kHeaderSize + cut), added, frame.subspan(kHeaderSize + cut + dropped)}) {
      frames.insert(frames.end(), part.begin(), part.end());
    }
  }

  Data frames;
  std::vector<Bytes> old_records, new_records;
  std::vector<int64_t> offsets;
  std::vector<Shift> shifts;
};

void fuzz_deflate(Bytes input, Random& random) {
  const Data data = stretch(input, random);
  Reading old = read_with_kernel(write_with_zlib(data, random), true, random);
  Edit edit(data, random);
  if (random() % 4 == 0) {  // hints that are simply wrong
    for (Match& match : old.matches) {
      if (random() % 4) continue;
      reinterpret_cast<uint8_t*>(&match)[random() % sizeof match] = static_cast<uint8_t>(random());
    }
    for (int64_t& offset : edit.offsets) offset += random() % 8 ? 0 : random() % 100'000;
  }
  const PieceMatches piece{0, old.matches};
  const Hints hints({edit.old_records, edit.offsets, {&piece, 1}}, edit.new_records, edit.shifts);

  // Some block of the frames, which are there twice, as if from two files.
  const auto size = static_cast<int64_t>(edit.frames.size());
  const int64_t start = random() % 2 ? 0 : random() % (size + 1);
  Data joined(edit.frames.begin() + start, edit.frames.end());
  joined.insert(joined.end(), edit.frames.begin(), edit.frames.begin() + random() % (size + 1));
  const Data block(joined);  // of its exact size, so that reading past it is seen
  const PlacedHints placed[] = {{&hints, -start}, {&hints, random() % 8 ? size - start : 5}};
  if (random() % 4 == 0) {
    require_true_matches(block, reuse_matches(block, placed).items<const Match>());
  } else if (const auto done = deflate_hinted(block, placed, random() % 2000)) {
    REQUIRE(done->sample_start <= done->sample_stop && done->sample_stop <= block.size());
    const auto alone = inflate_alone(done->data.bytes(), block.size(), false);
    REQUIRE(alone && std::ranges::equal(alone->bytes(), block));
    Data ended(done->data.data(), done->data.end());
    ended.insert(ended.end(), {3, 0});
    const Reading theirs = read_with_zlib(ended);
    REQUIRE(theirs.outcome == Outcome::kEnded && theirs.data == block && !theirs.unread);
  }
}

}  // namespace
}  // namespace recmill::deflate

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace recmill::deflate;
  static const std::map<std::string, void (*)(recmill::Bytes, Random&)> kTargets = {
      {"inflate", fuzz_inflate},
      {"deflate", fuzz_deflate},
  };
  static const char* const name = std::getenv("RECMILL_FUZZ_TARGET");
  static const auto target = kTargets.at(name ? name : "");
  Random random(static_cast<uint32_t>(crc32(1, data, static_cast<uInt>(size))));
  if (size) target({data, size}, random);
  return 0;
}
