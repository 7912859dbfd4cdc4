#include "gather.h"

#include <setjmp.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <vector>

namespace recmill {
namespace {

thread_local sigjmp_buf* volatile escape = nullptr;
struct sigaction earlier_action;
std::atomic<bool> passed_on{false};

void on_bus_error(int number, siginfo_t*, void*) {
  if (escape) siglongjmp(*escape, 1);
  // Not ours. The earlier handler gets one turn: it may itself pass the signal back here.
  if (passed_on.exchange(true)) {
    signal(number, SIG_DFL);
  } else {
    sigaction(number, &earlier_action, nullptr);
  }
  raise(number);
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
    if (i + kNearAhead < pieces.size()) {
      const Bytes next = pieces[i + kNearAhead];
      for (size_t at = 0; at < std::min(next.size(), kMostPrefetched); at += 64) {
        __builtin_prefetch(next.data() + at);
      }
    }
    copy_bytes(targets[i], pieces[i]);
  }
}

bool try_copy_mapped_pieces(std::span<const Bytes> pieces, uint8_t* const* targets) {
  install_handler();
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    escape = nullptr;
    return false;
  }
  escape = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  copy_pieces(pieces, targets);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  escape = nullptr;
  return true;
}

Buffer join_pieces(std::span<const Bytes> pieces) {
  Buffer out;
  copy_pieces(pieces, back_to_back(pieces, out).data());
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
