// Inflating bare deflate data piece by piece, and listing the matches that it is made of.
#pragma once

#include <memory>
#include <optional>

#include "buffer.h"
#include "deflate/decode_table.h"

namespace recmill::deflate {

struct Inflated {
  Buffer buffer;
  size_t start = 0;  // what comes before is history
  Buffer matches;    // of Match, counted from `start`

  Bytes bytes() const { return buffer.bytes().subspan(start); }
};

// Whole blocks from the middle of a stream, decoded without knowing what comes before them. That is
// most of the work. Only their matches are still to be copied.
struct DecodedBlocks {
  size_t start = 0, end = 0;  // in bits before the end of their input
  Buffer literals;
  Buffer matches;  // of Match, whose `at` counts the literals before it
};

// It accepts what zlib accepts, and does not say what is wrong with the rest.
class Inflater {
 public:
  explicit Inflater(bool lists_matches)
      : Inflater(lists_matches ? Matches::kCopiedAndListed : Matches::kCopied) {}

  // Stops at the end of the input or of the data, at damage, or within a match of `wanted` bytes.
  // What it has used is cut from the start of `input`. If it comes to a block just where `ahead`
  // begins, it takes those blocks as they were decoded.
  Inflated inflate(Bytes& input, size_t wanted, std::shared_ptr<const DecodedBlocks> ahead = {});
  // The blocks from the first place that looks like the start of one, which may be mere data.
  static std::optional<DecodedBlocks> decode_ahead(Bytes input);
  // Goes on as if it had been fed whole blocks that hold these bytes.
  void pass(Bytes inflated);

  bool is_damaged() const { return state_ == State::kDamaged; }
  bool has_ended() const { return state_ == State::kEnded; }
  // Whether all that it was fed is whole blocks, and none of them the last.
  bool is_between_blocks() const { return state_ == State::kHeader && bits_left() == 0; }
  // How many bytes came before the latest empty stored block, which is what a flush writes.
  uint64_t flushed_at() const { return flushed_at_; }

 private:
  static constexpr size_t kStep = 32 << 10;  // bytes for whose matches room is made at once
  static constexpr size_t kStepMatches = kStep / kShortestMatch + 2;

  enum class State : uint8_t { kHeader, kStored, kCoded, kDecoded, kEnded, kDamaged };
  enum class Matches : uint8_t { kCopied, kCopiedAndListed, kListed };
  struct Output {
    const uint8_t* oldest;  // that a match may refer to
    const uint8_t* start;
    uint8_t* at;
    const uint8_t* stop;
    Buffer& matches;
  };

  explicit Inflater(Matches matches) : matches_(matches) {}

  size_t bits_left() const { return 8 * input_.size() - bit_; }
  void feed(Bytes input);
  size_t give_back(size_t most);
  // These return whether they got anywhere; if not, they need more input.
  bool advance(Output& output);
  bool read_header();
  bool copy_stored(Output& output);
  bool decode(Output& output);
  bool copy_decoded(Output& output);
  bool decode_blocks(DecodedBlocks& blocks);

  State read_codes(size_t& bit);
  bool build_tables(Bytes literal_lengths, Bytes distance_lengths);
  template <bool kNearEnd, Matches kMatches>
  void decode_symbols(Output& output, const uint8_t* stop);
  void end_block() { state_ = is_last_ ? State::kEnded : State::kHeader; }
  void remember(Bytes inflated);

  const Matches matches_;
  State state_ = State::kHeader;
  bool is_last_ = false;
  bool has_fixed_tables_ = false;
  Buffer input_;  // a copy of the next few bytes, with zeros after its end
  size_t bit_ = 0;
  size_t stored_left_ = 0;
  uint64_t total_ = 0;
  uint64_t flushed_at_ = 0;
  Buffer history_;
  std::shared_ptr<const DecodedBlocks> decoded_;
  size_t literals_done_ = 0, matches_done_ = 0;  // of those
  DecodeTable<11, 288> literals_;
  DecodeTable<8, 32> distances_;
};

// What `input` holds, if it is whole blocks of up to `most` bytes that refer to nothing before.
std::optional<Inflated> inflate_alone(Bytes input, size_t most, bool lists_matches);

// Where the first flush marker, 00 00 FF FF, ends. Zero if there is none.
size_t find_flush_end(Bytes input);

}  // namespace recmill::deflate
