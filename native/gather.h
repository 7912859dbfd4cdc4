// Copying scattered pieces of memory into one buffer.
#pragma once

#include <functional>
#include <optional>

#include "buffer.h"

namespace recmill {

// Fetches each piece into the cache while those before it are copied.
void copy_pieces(std::span<const Bytes> pieces, uint8_t* const* targets);

// As copy_pieces, for pieces of mapped files. Returns false, where a plain copy would kill the
// process, if a page has gone because its file shrank or its disk failed.
bool try_copy_mapped_pieces(std::span<const Bytes> pieces, uint8_t* const* targets);

// Runs `work`, and returns false if a bus error cut it short. It must own nothing and not throw.
bool try_reading_maps(const std::function<void()>& work);

Buffer join_pieces(std::span<const Bytes> pieces);

// As join_pieces, for a result that this thread will not read. With `size`, a value of any other
// size is a Fault.
Buffer join_column(std::span<const Bytes> values, std::optional<size_t> size);

Buffer gather_rows(Bytes table, size_t row_size, std::span<const int64_t> rows);

}  // namespace recmill
