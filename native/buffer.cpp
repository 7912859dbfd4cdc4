#include "buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace recmill {
namespace {

constexpr size_t kLargestBuffer = size_t{1} << 46;
constexpr size_t kHugePage = size_t{2} << 20;
// The heap of each thread would keep what is freed there, which with many threads doubles the peak.
#ifdef RECMILL_HEAP_ONLY  // for AddressSanitizer, which guards no mapping
constexpr size_t kSmallestMapped = SIZE_MAX;
#else
constexpr size_t kSmallestMapped = size_t{512} << 10;
#endif
constexpr int kSmallestPooledBits = 13;
constexpr int kPooledSizes = 13;  // powers of two, 8 KiB to 32 MiB
constexpr size_t kPoolBytes = size_t{96} << 20;

// Lock-free, so that a fork never inherits a held lock.
std::atomic<void*> pool[kPooledSizes][256];
std::atomic<size_t> pooled_bytes{0};

constexpr size_t pooled_size(int shelf) { return size_t{1} << (kSmallestPooledBits + shelf); }

int shelf_for(size_t capacity) {
  if (capacity <= pooled_size(0) / 2 || capacity > pooled_size(kPooledSizes - 1)) return -1;
  return static_cast<int>(std::bit_width(capacity - 1)) - kSmallestPooledBits;
}

void* take_from(int shelf) {
  for (auto& slot : pool[shelf]) {
    if (!slot.load(std::memory_order_relaxed)) continue;
    if (void* block = slot.exchange(nullptr)) {
      pooled_bytes -= pooled_size(shelf);
      return block;
    }
  }
  return nullptr;
}

// The size is a multiple of a huge page, or less than one.
void* map_pages(size_t size) {
  const size_t spare = size < kHugePage ? 0 : kHugePage;
  void* const mapped =
      mmap(nullptr, size + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  if (!spare) return mapped;
  const size_t after = reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  uint8_t* const aligned = static_cast<uint8_t*>(mapped) + spare - after;
  munmap(mapped, spare - after);
  if (after) munmap(aligned + size, after);
#ifdef MADV_HUGEPAGE
  madvise(aligned, size, MADV_HUGEPAGE);
#endif
  return aligned;
}

void free_block(void* block, size_t capacity) {
  if (capacity < kSmallestMapped) return std::free(block);
  if (block) munmap(block, capacity);
}

void* acquire(size_t& capacity) {
  if (int shelf = shelf_for(capacity); shelf >= 0) {
    capacity = pooled_size(shelf);
    if (void* block = take_from(shelf)) return block;
  }
  if (capacity > kHugePage) capacity += -capacity % kHugePage;
  if (capacity >= kSmallestMapped) return map_pages(capacity);
  void* block = nullptr;
  if (posix_memalign(&block, 64, capacity) != 0) throw std::bad_alloc();
  return block;
}

void release(void* block, size_t capacity) {
  if (int shelf = shelf_for(capacity); shelf >= 0) {
    // Sizes that an earlier job left behind give way to the size in use.
    for (int other = 0; other < kPooledSizes && pooled_bytes + capacity > kPoolBytes; ++other) {
      if (other != shelf) free_block(take_from(other), pooled_size(other));
    }
    if (pooled_bytes.fetch_add(capacity) + capacity <= kPoolBytes) {
      for (auto& slot : pool[shelf]) {
        void* empty = nullptr;
        if (slot.load(std::memory_order_relaxed)) continue;  // cheaper than a failed exchange
        if (slot.compare_exchange_strong(empty, block)) return;
      }
    }
    pooled_bytes -= capacity;
  }
  free_block(block, capacity);
}

}  // namespace

Buffer::~Buffer() {
  if (data_) release(data_, capacity_);
}

void Buffer::grow(size_t more) {
  if (more > kLargestBuffer) throw std::bad_alloc();
  Buffer larger;
  size_t capacity = std::max({size_ + more, 2 * capacity_, size_t{64}});
  larger.data_ = static_cast<uint8_t*>(acquire(capacity));
  larger.capacity_ = capacity;
  larger.size_ = size_;
  copy_bytes(larger.data_, bytes());
  swap(larger);
}

size_t checked_size(size_t count, size_t item_size) {
  size_t size;
  if (__builtin_mul_overflow(count, item_size, &size) || size > kLargestBuffer) {
    throw std::bad_alloc();
  }
  return size;
}

}  // namespace recmill
