// Inflating one stream on several threads. Each decodes the blocks in a stretch of the input, and
// the stream's own Inflater then has only their matches to copy.
#include "deflate/copy_match.h"
#include "deflate/inflater.h"

namespace recmill::deflate {
namespace {

constexpr size_t kLargestInput = 64 << 20;
constexpr size_t kSearchedBytes = 256 << 10;  // zlib's blocks are far shorter
constexpr size_t kHeaderBytes = 24;           // enough for `has_whole_header_code`
// Most false starts fail in the header, but one that does not may decode all the input.
constexpr int kMostHeaders = 8192, kMostDecodings = 4;
constexpr size_t kShortRun = 16;  // of literals
// Decoding stops at this many times the input's size, for literals and for matches.
constexpr size_t kMostLiterals = 2, kMostMatches = 4;

// The part of all codes that four lengths of three bits take up, in 128ths.
constexpr auto kCodeShares = [] {
  std::array<uint16_t, 1 << 12> shares{};
  for (size_t four = 1; four < shares.size(); ++four) {
    shares[four] = static_cast<uint16_t>(shares[four >> 3] + (four & 7 ? 128 >> (four & 7) : 0));
  }
  return shares;
}();

// Whether a dynamic block's header, if it began here, would have a valid code for its lengths.
bool has_whole_header_code(const uint8_t* input, size_t bit) {
  const auto bits_at = [&](size_t at) { return load<uint64_t>(input + at / 8) >> at % 8; };
  const auto given = static_cast<unsigned>(bits_at(bit + 13) & 15) + 4;
  uint64_t lengths = low_bits(bits_at(bit + 17), 3 * given);
  unsigned share = 0;
  for (int four = 0; four < 5; ++four, lengths >>= 12) share += kCodeShares[lengths & 0xFFF];
  return share == 128;
}

// The first place, from `bit` on, that could start a dynamic block other than the last.
std::optional<size_t> find_header(Bytes input, size_t bit) {
  constexpr size_t kBytesAtOnce = 7;
  const size_t end = std::min(input.size(), kSearchedBytes);
  for (size_t at = bit / 8; at + kHeaderBytes <= end; at += kBytesAtOnce) {
    const uint64_t bits = load<uint64_t>(&input[at]);
    uint64_t starts = low_bits(~bits & ~bits >> 1 & bits >> 2, 8 * kBytesAtOnce);
    for (; starts; starts &= starts - 1) {
      const size_t start = 8 * at + std::countr_zero(starts);
      if (has_whole_header_code(input.data(), start) && start >= bit) return start;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<DecodedBlocks> Inflater::decode_ahead(Bytes input) {
  if (input.size() > kLargestInput) return std::nullopt;
  Inflater inflater(Matches::kListed);
  inflater.feed(input);
  DecodedBlocks blocks;
  int headers = 0, decodings = 0;
  for (auto bit = find_header(input, 0); bit; bit = find_header(input, *bit + 1)) {
    if (++headers > kMostHeaders) break;
    inflater.bit_ = *bit;
    blocks.start = blocks.end = inflater.bits_left();
    if (!inflater.read_header() || inflater.is_damaged()) continue;
    if (inflater.decode_blocks(blocks)) return blocks;
    if (!inflater.is_damaged() || ++decodings == kMostDecodings) break;
  }
  return std::nullopt;
}

// As many whole blocks as there are, but not the stream's last. Returns whether there are any.
bool Inflater::decode_blocks(DecodedBlocks& blocks) {
  const size_t most = kMostLiterals * input_.size();
  uint8_t* const start = blocks.literals.room(most + 2 * kShortRun);
  blocks.matches.room(kMostMatches * input_.size() + kStepMatches * sizeof(Match));
  Output output{start, start, start, start + most, blocks.matches};
  size_t listed = 0;
  while (output.at < output.stop && blocks.matches.size() < kMostMatches * input_.size() &&
         advance(output) && !is_last_ && !is_damaged()) {
    if (state_ != State::kHeader) continue;
    blocks.end = bits_left();
    blocks.literals.end_at(output.at);
    listed = blocks.matches.size();
  }
  blocks.matches.truncate(listed);
  return blocks.end < blocks.start;
}

bool Inflater::copy_decoded(Output& output) {
  const Bytes literals = decoded_->literals.bytes();
  const std::span matches = decoded_->matches.items<const Match>();
  const uint8_t* literal = literals.data() + literals_done_;
  const uint8_t *const oldest = output.oldest, *const stop = output.stop;
  uint8_t* at = output.at;
  const auto copy_literals = [&](const uint8_t* until) {
    const size_t size = std::min(until - literal, stop - at);
    at = copy_bytes(at, {literal, size});
    return (literal += size) == until;
  };
  size_t done = matches_done_;
  for (; done < matches.size() && at < stop; ++done) {
    const Match match = matches[done];
    const uint8_t* const until = literals.data() + match.at;
    if (const auto run = static_cast<size_t>(until - literal); run <= kShortRun) [[likely]] {
      std::memcpy(at, literal, kShortRun);
      at += run, literal = until;
    } else if (!copy_literals(until)) {
      break;
    }
    if (match.distance > at - oldest) [[unlikely]] {
      state_ = State::kDamaged;
      break;
    }
    copy_match(at, match.length, match.distance);
    at += match.length;
  }
  const bool is_done =
      done == matches.size() && at <= stop && copy_literals(literals.data() + literals.size());
  literals_done_ = static_cast<size_t>(literal - literals.data()), matches_done_ = done;
  output.at = at;
  if (is_done) state_ = State::kHeader, decoded_.reset();
  return true;
}

}  // namespace recmill::deflate
