#include "deflate/inflater.h"

#include <stdexcept>

#include "deflate/copy_match.h"

namespace recmill::deflate {
namespace {

constexpr size_t kInputPadding = 32;  // more than one turn of any loop reads
constexpr size_t kOutputPadding = kLongestMatch + 64;
constexpr size_t kLargestPiece = size_t{1} << 30;
constexpr size_t kFedAtOnce = 32 << 10;  // the copy stays in the CPU's cache

class BitReader {
 public:
  BitReader(const uint8_t* start, size_t bit) : start_(start), next_(start + bit / 8) {
    refill();
    drop(bit % 8);
    refill();
  }
  // Afterwards there are at least 56 bits.
  void refill() {
    bits_ |= load<uint64_t>(next_) << count_;
    next_ += (63 - count_) >> 3;
    count_ |= 56;
  }
  uint64_t bits() const { return bits_; }
  void drop(unsigned count) {
    bits_ >>= count;
    count_ -= count;
  }
  size_t take(unsigned count) {
    const size_t taken = low_bits(bits_, count);
    drop(count);
    refill();
    return taken;
  }
  const uint8_t* next() const { return next_; }
  size_t position() const { return 8 * static_cast<size_t>(next_ - start_) - count_; }

 private:
  const uint8_t* start_;
  const uint8_t* next_;
  uint64_t bits_ = 0;
  unsigned count_ = 0;
};

// A small piece must not hold on to memory that was meant for a large one.
void trim(Buffer& buffer, size_t reserved) {
  if (buffer.size() >= reserved / 4) return;
  Buffer exact;
  exact.append(buffer.bytes());
  buffer = std::move(exact);
}

}  // namespace

void Inflater::feed(Bytes input) {
  const Bytes kept = input_.bytes().subspan(bit_ / 8);
  Buffer joined;
  joined.room(kept.size() + input.size() + kInputPadding);
  joined.append(kept);
  joined.append(input);
  std::memset(joined.end(), 0, kInputPadding);
  input_ = std::move(joined);
  bit_ %= 8;
}

size_t Inflater::give_back(size_t most) {
  const size_t size = std::min(bits_left() / 8, most);
  input_.truncate(input_.size() - size);
  std::memset(input_.end(), 0, kInputPadding);
  return size;
}

Inflated Inflater::inflate(Bytes& input, size_t wanted,
                           std::shared_ptr<const DecodedBlocks> ahead) {
  if (wanted > kLargestPiece) throw std::invalid_argument("too large a piece to inflate at once");
  Inflated piece;
  size_t used = 0;
  const auto feed_more = [&] {
    const size_t size = std::min(input.size() - used, kFedAtOnce);
    feed(input.subspan(std::exchange(used, used + size), size));
    return size > 0;
  };
  feed_more();
  uint8_t* const oldest = piece.buffer.room(history_.size() + wanted + kOutputPadding);
  uint8_t* const start = copy_bytes(oldest, history_.bytes());
  if (matches_ != Matches::kCopied) piece.matches.room(wanted);
  Output output{oldest, start, start, start + wanted, piece.matches};
  bool is_starved = false;
  while (!is_starved && output.at < output.stop && !has_ended() && !is_damaged()) {
    if (ahead && state_ == State::kHeader && matches_ == Matches::kCopied &&
        ahead->start == 8 * (input.size() - used) + bits_left() && ahead->end < 8 * input.size()) {
      used = input.size() - (ahead->end + 7) / 8;
      bit_ = 8 * input_.size();
      feed_more();
      bit_ = -ahead->end % 8;
      decoded_ = std::move(ahead), literals_done_ = matches_done_ = 0, state_ = State::kDecoded;
    }
    is_starved = !advance(output) && !is_damaged() && !feed_more();
  }
  input = input.subspan(used - (is_starved ? 0 : give_back(used)));
  piece.buffer.end_at(output.at);
  piece.start = history_.size();
  remember(piece.bytes());
  trim(piece.buffer, wanted);
  trim(piece.matches, wanted);
  return piece;
}

bool Inflater::advance(Output& output) {
  const uint8_t* const before = output.at;
  const bool got_on = state_ == State::kHeader   ? read_header()
                      : state_ == State::kStored ? copy_stored(output)
                      : state_ == State::kCoded  ? decode(output)
                                                 : copy_decoded(output);
  total_ += static_cast<uint64_t>(output.at - before);
  return got_on;
}

void Inflater::pass(Bytes inflated) {
  total_ += inflated.size();
  remember(inflated);
}

void Inflater::remember(Bytes inflated) {
  inflated = inflated.last(std::min<size_t>(inflated.size(), kWindow));
  const size_t kept = std::min(history_.size(), kWindow - inflated.size());
  if (kept) std::memmove(history_.data(), history_.end() - kept, kept);
  history_.truncate(kept);
  history_.append(inflated);
}

bool Inflater::read_header() {
  BitReader reader(input_.data(), bit_);
  const bool is_last = reader.take(1);
  const size_t type = reader.take(2);
  size_t bit = reader.position();
  State next = State::kDamaged;
  if (type == 0) {
    bit = (bit + 7) / 8 * 8 + 32;
    const uint32_t sizes = load<uint32_t>(input_.data() + bit / 8 - 4);
    stored_left_ = sizes & 0xFFFF;
    if ((stored_left_ ^ sizes >> 16) == 0xFFFF) next = State::kStored;
  } else if (type == 1) {
    if (!std::exchange(has_fixed_tables_, true)) {
      std::array<uint8_t, 288 + 32> lengths;
      for (size_t at = 0; at < lengths.size(); ++at) {
        lengths[at] = at < 144 ? 8 : at < 256 ? 9 : at < 280 ? 7 : at < 288 ? 8 : 5;
      }
      build_tables(Bytes(lengths).first(288), Bytes(lengths).last(32));
    }
    next = State::kCoded;
  } else if (type == 2) {
    has_fixed_tables_ = false;
    next = read_codes(bit);
  }
  if (bit > 8 * input_.size()) return false;  // what it made of the padding does not count
  if (next == State::kStored && !stored_left_) flushed_at_ = total_;
  bit_ = bit, is_last_ = is_last, state_ = next;
  return true;
}

Inflater::State Inflater::read_codes(size_t& bit) {
  BitReader reader(input_.data(), bit);
  const auto read = [&] {
    const size_t literals = reader.take(5) + 257, distances = reader.take(5) + 1;
    const size_t given = reader.take(4) + 4, count = literals + distances;
    if (literals > kLiteralSymbols || distances > kDistanceSymbols) return false;
    std::array<uint8_t, kHeaderSymbols> header_lengths{};
    for (size_t at = 0; at < given; ++at) {
      header_lengths[kHeaderOrder[at]] = static_cast<uint8_t>(reader.take(3));
    }
    DecodeTable<kLongestHeaderCode, kHeaderSymbols, kLongestHeaderCode> header;
    if (!header.build(header_lengths, false, [](int symbol) { return symbol << 16; })) return false;
    std::array<uint8_t, kLiteralSymbols + kDistanceSymbols> lengths;
    for (size_t at = 0; at < count;) {
      if (reader.position() > 8 * input_.size()) return false;
      const uint32_t found = header.first(reader.bits());
      reader.take(entry::size(found));
      const auto symbol = static_cast<uint8_t>(entry::value(found));
      if (symbol <= kLongestCode) {
        lengths[at++] = symbol;
        continue;
      }
      const SymbolRange range = repeat_range(symbol);
      const size_t repeats = range.base + reader.take(range.extra_bits);
      if (at + repeats > count || (symbol == 16 && at == 0)) return false;
      std::fill_n(lengths.data() + at, repeats, symbol == 16 ? lengths[at - 1] : uint8_t{0});
      at += repeats;
    }
    return lengths[kEndOfBlock] &&
           build_tables({lengths.data(), literals}, {lengths.data() + literals, distances});
  };
  const bool is_sound = read();
  bit = reader.position();
  return is_sound ? State::kCoded : State::kDamaged;
}

bool Inflater::build_tables(Bytes literal_lengths, Bytes distance_lengths) {
  const auto literal = [](int symbol) -> uint32_t {
    if (symbol < kEndOfBlock) return symbol << 16 | entry::kLiteral;
    if (symbol == kEndOfBlock) return entry::kEnd;
    if (symbol >= kLiteralSymbols) return entry::kInvalid;
    return entry::of_range(length_range(symbol - kEndOfBlock - 1));
  };
  const auto distance = [](int symbol) {
    return symbol < kDistanceSymbols ? entry::of_range(distance_range(symbol)) : entry::kInvalid;
  };
  return literals_.build(literal_lengths, true, literal) &&
         distances_.build(distance_lengths, true, distance);
}

bool Inflater::copy_stored(Output& output) {
  const auto room = static_cast<size_t>(output.stop - output.at);
  const size_t size = std::min({stored_left_, bits_left() / 8, room});
  output.at = copy_bytes(output.at, {input_.data() + bit_ / 8, size});
  bit_ += 8 * size;
  if ((stored_left_ -= size) == 0) end_block();
  return size || !stored_left_;
}

bool Inflater::decode(Output& output) {
  const size_t before = bit_;
  const uint8_t* const stop = output.at + std::min<size_t>(output.stop - output.at, kStep);
  if (matches_ != Matches::kCopied) output.matches.room(kStepMatches * sizeof(Match));
  const auto run = [&]<Matches kMatches> {
    bits_left() <= 8 * 2 * kInputPadding ? decode_symbols<true, kMatches>(output, stop)
                                         : decode_symbols<false, kMatches>(output, stop);
  };
  switch (matches_) {
    case Matches::kCopied: run.operator()<Matches::kCopied>(); break;
    case Matches::kCopiedAndListed: run.operator()<Matches::kCopiedAndListed>(); break;
    case Matches::kListed: run.operator()<Matches::kListed>(); break;
  }
  return bit_ != before;
}

// Near the end of the input, a symbol counts only once it is known to lie wholly before it.
template <bool kNearEnd, Inflater::Matches kMatches>
void Inflater::decode_symbols(Output& output, const uint8_t* stop) {
  constexpr bool kLists = kMatches != Matches::kCopied, kCopies = kMatches != Matches::kListed;
  BitReader reader(input_.data(), bit_);
  const size_t last_bit = 8 * input_.size();
  const uint8_t* const last_safe = input_.end() - (kNearEnd ? 0 : kInputPadding);
  const uint8_t *const oldest = output.oldest, *const start = output.start;
  uint8_t* at = output.at;
  uint8_t* listed = output.matches.end();
  const uint8_t* const last_listed = kCopies ? nullptr : listed + kStepMatches * sizeof(Match);
  size_t sound_until = bit_;
  const auto is_cut = [&] { return kNearEnd && reader.position() > last_bit; };
  uint32_t found = literals_.first(reader.bits());
  const auto put_literal = [&] {
    reader.drop(entry::size(found));
    *at++ = static_cast<uint8_t>(entry::value(found));
    found = literals_.first(reader.bits());
    return found & entry::kLiteral;
  };

  while (at < stop && (kNearEnd || reader.next() < last_safe) &&
         (kCopies || listed < last_listed)) {
    if (kNearEnd) sound_until = reader.position();
    if (!kNearEnd && (found & entry::kLiteral)) {
      // Four codes from the first table leave enough bits to look up a fifth.
      const bool is_literal = put_literal() && put_literal() && put_literal() && put_literal();
      reader.refill();
      if (is_literal) continue;
    }
    if (found & (entry::kLiteral | entry::kSubtable | entry::kEnd | entry::kInvalid)) [[unlikely]] {
      if (found & entry::kSubtable) found = literals_.second(found, reader.bits());
      if (found & (entry::kLiteral | entry::kEnd | entry::kInvalid)) {
        reader.take(entry::size(found));
        if (is_cut()) break;
        if (!(found & entry::kLiteral)) {
          found& entry::kEnd ? end_block() : void(state_ = State::kDamaged);
          break;
        }
        *at++ = static_cast<uint8_t>(entry::value(found));
        found = literals_.first(reader.bits());
        continue;
      }
    }
    const size_t length = entry::number(found, reader.bits());
    reader.drop(entry::size(found));
    found = distances_.first(reader.bits());
    if (found & entry::kSubtable) [[unlikely]]
      found = distances_.second(found, reader.bits());
    const size_t distance = entry::number(found, reader.bits());  // 0 if the code is invalid
    reader.drop(entry::size(found));
    if (is_cut()) break;
    if (distance - 1 >= (kCopies ? static_cast<size_t>(at - oldest) : size_t{kWindow}))
        [[unlikely]] {
      state_ = State::kDamaged;
      break;
    }
    // A refill loads 64 bits even where it counts fewer, and a match takes at most 48.
    found = literals_.first(reader.bits());
    reader.refill();
    if (kLists) {
      store(listed, static_cast<uint64_t>(at - start) | length << 32 | distance << 48);
      listed += sizeof(Match);
    }
    if (kCopies) {
      copy_match(at, length, distance);
      at += length;
    }
  }
  bit_ = is_cut() ? sound_until : reader.position();
  output.at = at;
  if (kLists) output.matches.end_at(listed);
}

std::optional<Inflated> inflate_alone(Bytes input, size_t most, bool lists_matches) {
  Inflater inflater(lists_matches);
  Inflated piece = inflater.inflate(input, most + 1);
  if (!inflater.is_between_blocks() || piece.bytes().size() > most) return std::nullopt;
  return piece;
}

size_t find_flush_end(Bytes input) {
  for (size_t at = 2; at + 1 < input.size();) {
    const void* const found = std::memchr(&input[at], 0xFF, input.size() - 1 - at);
    if (!found) break;
    at = static_cast<size_t>(static_cast<const uint8_t*>(found) - input.data());
    if (load<uint32_t>(&input[at - 2]) == 0xFFFF0000) return at + 2;
    while (at < input.size() && input[at] == 0xFF) ++at;
  }
  return 0;
}

}  // namespace recmill::deflate
