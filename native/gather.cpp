#include "gather.h"

#include <setjmp.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <vector>

#include "bulk_copier.h"
#include "fault.h"

namespace recmill {
namespace {

thread_local sigjmp_buf* volatile escape = nullptr;
struct sigaction earlier_action;

// Whether the earlier handler is getting nowhere: it returns to the same fault again and again (as
// faulthandler's does once disabled), or it raises the signal anew, having put ours back.
bool is_going_in_circles(const siginfo_t& info, bool is_nested) {
  constexpr int kMostTurns = 16;
  thread_local void* address = nullptr;
  thread_local int turns = 0;
  if (info.si_code <= 0) return is_nested;  // sent, and not a fault
  turns = info.si_addr == address ? turns + 1 : 0;
  address = info.si_addr;
  return turns >= kMostTurns;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  if (escape && info->si_code > 0) siglongjmp(*escape, 1);
  // Not ours. The earlier handler is called, not put back, so that it sees the fault's details.
  thread_local bool is_passing_on = false;
  if (earlier_action.sa_handler == SIG_DFL || is_going_in_circles(*info, is_passing_on)) {
    signal(number, SIG_DFL);
    raise(number);
  } else if (earlier_action.sa_handler != SIG_IGN) {
    is_passing_on = true;
    if (earlier_action.sa_flags & SA_SIGINFO) {
      earlier_action.sa_sigaction(number, info, context);
    } else {
      earlier_action.sa_handler(number);
    }
    is_passing_on = false;
  }
}

// Checked on every use, because faulthandler and PyTorch's workers install handlers of their own.
void install_handler() {
  struct sigaction current = {}, ours = {};
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_sigaction == on_bus_error) return;
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  sigaction(SIGBUS, &ours, &current);
  if (current.sa_sigaction != on_bus_error) earlier_action = current;
}

std::vector<uint8_t*> back_to_back(std::span<const Bytes> pieces, Buffer& out) {
  size_t total = 0;
  for (Bytes piece : pieces) total += piece.size();
  std::vector<uint8_t*> targets;
  targets.reserve(pieces.size());
  uint8_t* at = out.extend(total);
  for (Bytes piece : pieces) targets.push_back(std::exchange(at, at + piece.size()));
  return targets;
}

}  // namespace

void copy_pieces(std::span<const Bytes> pieces, uint8_t* const* targets) {
  constexpr size_t kFarAhead = 8, kNearAhead = 2, kMostPrefetched = 2048;
  for (size_t i = 0; i < pieces.size(); ++i) {
    // The far one starts the page walk; the near one brings the bytes.
    if (i + kFarAhead < pieces.size()) __builtin_prefetch(pieces[i + kFarAhead].data());
    if (i + kNearAhead < pieces.size()) prefetch(pieces[i + kNearAhead], kMostPrefetched);
    copy_bytes(targets[i], pieces[i]);
  }
}

bool try_reading_maps(const std::function<void()>& work) {
  install_handler();
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    escape = nullptr;
    return false;
  }
  escape = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  work();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  escape = nullptr;
  return true;
}

bool try_copy_mapped_pieces(std::span<const Bytes> pieces, uint8_t* const* targets) {
  return try_reading_maps([&] { copy_pieces(pieces, targets); });
}

Buffer join_pieces(std::span<const Bytes> pieces) {
  Buffer out;
  copy_pieces(pieces, back_to_back(pieces, out).data());
  return out;
}

Buffer join_column(std::span<const Bytes> values, std::optional<size_t> size) {
  size_t total = 0;
  for_each_row(values.size(), [&](size_t row) {
    const size_t found = values[row].size();
    if (size && found != *size)
      throw Fault{"raw_size", "", static_cast<int64_t>(*size), static_cast<int64_t>(found)};
    total += found;
  });
  const BulkCopier copier(total);
  Buffer out;
  out.room(total);
  for (Bytes value : values) copier.copy(out.extend(value.size()), value);
  return out;
}

Buffer gather_rows(Bytes table, size_t row_size, std::span<const int64_t> rows) {
  if (row_size == 0) return {};
  const size_t count = table.size() / row_size;
  std::vector<Bytes> pieces;
  pieces.reserve(rows.size());
  for (int64_t row : rows) {
    if (static_cast<size_t>(row) >= count) throw std::out_of_range("row outside the array");
    pieces.push_back(table.subspan(static_cast<size_t>(row) * row_size, row_size));
  }
  // The array may be a memory map.
  Buffer out;
  if (!try_copy_mapped_pieces(pieces, back_to_back(pieces, out).data())) {
    throw std::runtime_error("the file behind a memory-mapped array shrank or became unreadable");
  }
  return out;
}

}  // namespace recmill
