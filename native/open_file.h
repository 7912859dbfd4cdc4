// One version of a local file. Faults are "changed", and "errno" with the number in `found`.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>

#include "fault.h"

namespace recmill {

struct FileVersion {
  std::string path;
  int64_t size = 0;
  // Modulo 2^64. Nothing for a file that is only ever replaced by the same bytes.
  std::optional<uint64_t> modified_ns;
};

[[noreturn]] inline void throw_errno() { throw Fault{"errno", "", 0, errno}; }

inline void check_version(const struct stat& status, const FileVersion& file) {
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  const uint64_t modified_ns = modified.tv_sec * uint64_t{1'000'000'000} + modified.tv_nsec;
  if (status.st_size != file.size || modified_ns != file.modified_ns.value_or(modified_ns)) {
    throw Fault{"changed"};
  }
}

inline void check_version(int descriptor, const FileVersion& file) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) throw_errno();
  check_version(status, file);
}

// The bytes are those of a version only if `check_version` passes afterwards.
inline void read_fully(int descriptor, int64_t start, size_t size, uint8_t* to) {
  while (size > 0) {
    const ssize_t got = pread(descriptor, to, std::min<size_t>(size, 1 << 30), start);
    if (got == 0) throw Fault{"changed"};
    if (got < 0 && errno != EINTR) throw_errno();
    if (got > 0) start += got, to += got, size -= static_cast<size_t>(got);
  }
}

// Allocates the blocks for the next write to a file's end, which makes that a third quicker on
// ext4. Other file systems gain nothing, or pay a round trip. The write reports any trouble.
inline void reserve_at_end([[maybe_unused]] int descriptor, [[maybe_unused]] int64_t size) {
#ifdef __linux__
  constexpr int kExt4 = 0xEF53;
  struct statfs system;
  struct stat status;
  if (fstatfs(descriptor, &system) == 0 && system.f_type == kExt4 &&
      fstat(descriptor, &status) == 0) {
    fallocate(descriptor, FALLOC_FL_KEEP_SIZE, status.st_size, size);
  }
#endif
}

class OpenFile {
 public:
  explicit OpenFile(const FileVersion& file)
      : file_(file), descriptor_(open(file.path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw_errno();
  }
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  void check() const { check_version(descriptor_, file_); }

  uint8_t* map(size_t size, int protection, int flags) const {
    void* made = mmap(nullptr, size, protection, flags, descriptor_, 0);
    return made == MAP_FAILED ? nullptr : static_cast<uint8_t*>(made);
  }

  void forgo_read_ahead() const {
#ifdef POSIX_FADV_RANDOM
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
#endif
  }

  // The bytes are those of this version only if `check` passes afterwards.
  void read(int64_t start, size_t size, uint8_t* to) const {
    read_fully(descriptor_, start, size, to);
  }

  // Whether all the bytes were in the page cache. Where the system cannot tell, they never are.
  bool read_if_cached([[maybe_unused]] int64_t start, [[maybe_unused]] iovec to) const {
#ifdef RWF_NOWAIT
    return preadv2(descriptor_, &to, 1, start, RWF_NOWAIT) == static_cast<ssize_t>(to.iov_len);
#else
    return false;
#endif
  }

 private:
  const FileVersion& file_;
  int descriptor_;
};

}  // namespace recmill
