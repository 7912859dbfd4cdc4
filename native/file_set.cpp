#include "file_set.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "fault.h"
#include "gather.h"

namespace recmill {
namespace {

constexpr size_t kLargestMappedRead = 32 << 10;
constexpr size_t kMostMappings = 20000;  // a process gets 65,530 by default
constexpr size_t kFilesRechecked = 16;   // in each read, so that many shards cost no more

std::atomic<size_t> mappings_in_process{0};

[[noreturn]] void throw_errno() { throw Fault{"errno", "", 0, errno}; }

void check_version(const struct stat& status, const FileVersion& file) {
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  const int64_t modified_ns = modified.tv_sec * 1'000'000'000 + modified.tv_nsec;
  if (status.st_size != file.size || (file.modified_ns >= 0 && modified_ns != file.modified_ns)) {
    throw Fault{"changed"};
  }
}

class OpenFile {
 public:
  explicit OpenFile(const FileVersion& file)
      : file_(file), descriptor_(open(file.path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw_errno();
  }
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  void check() const {
    struct stat status;
    if (fstat(descriptor_, &status) != 0) throw_errno();
    check_version(status, file_);
  }

  void* map() const {
    check();
    return mmap(nullptr, static_cast<size_t>(file_.size), PROT_READ, MAP_SHARED, descriptor_, 0);
  }

  void read(int64_t start, size_t size, uint8_t* to) const {
    while (size > 0) {
      const ssize_t got = pread(descriptor_, to, std::min<size_t>(size, 1 << 30), start);
      if (got == 0) throw Fault{"changed"};
      if (got < 0 && errno != EINTR) throw_errno();
      if (got > 0) start += got, to += got, size -= static_cast<size_t>(got);
    }
    check();
  }

 private:
  const FileVersion& file_;
  int descriptor_;
};

}  // namespace

FileSet::FileSet(std::vector<FileVersion> files, bool read_around)
    : files_(std::move(files)), mappings_(files_.size()), read_around_(read_around) {}

FileSet::~FileSet() {
  for (size_t i = 0; i < files_.size(); ++i) {
    if (void* map = mappings_[i]; map && map != MAP_FAILED) {
      munmap(map, static_cast<size_t>(files_[i].size));
      --mappings_in_process;
    }
  }
}

const uint8_t* FileSet::mapping(size_t file) {
  void* map = mappings_[file];
  if (!map && mappings_in_process < kMostMappings) {
    const auto size = static_cast<size_t>(files_[file].size);
    void* made = OpenFile(files_[file]).map();
    if (made != MAP_FAILED && !read_around_) madvise(made, size, MADV_RANDOM);
    if (mappings_[file].compare_exchange_strong(map, made)) {
      map = made;
      if (made != MAP_FAILED) ++mappings_in_process;
    } else if (made != MAP_FAILED) {
      munmap(made, size);
    }
  }
  return map == MAP_FAILED ? nullptr : static_cast<const uint8_t*>(map);
}

Buffer FileSet::read(std::span<const int64_t> files, std::span<const int64_t> starts,
                     std::span<const int64_t> sizes) {
  const size_t rows = files.size();
  if (starts.size() != rows || sizes.size() != rows) throw std::invalid_argument("unequal lengths");
  size_t total = 0;
  for (size_t row = 0; row < rows; ++row) {
    if (static_cast<size_t>(files[row]) >= files_.size() || starts[row] < 0 || sizes[row] < 0 ||
        sizes[row] > files_[static_cast<size_t>(files[row])].size - starts[row]) {
      throw std::out_of_range("range outside its file");
    }
    total += static_cast<size_t>(sizes[row]);
  }

  Buffer out(total);
  std::vector<Bytes> pieces(rows);  // empty for a range that is read
  std::vector<uint8_t*> targets(rows);
  const auto read_range = [&](size_t row) {
    OpenFile(files_[static_cast<size_t>(files[row])])
        .read(starts[row], static_cast<size_t>(sizes[row]), targets[row]);
  };
  uint8_t* at = out.data();
  for_each_row(rows, [&](size_t row) {
    const auto size = static_cast<size_t>(sizes[row]);
    targets[row] = std::exchange(at, at + size);
    if (size == 0) return;
    const uint8_t* map =
        size <= kLargestMappedRead ? mapping(static_cast<size_t>(files[row])) : nullptr;
    if (map) {
      pieces[row] = {map + starts[row], size};
    } else {
      read_range(row);
    }
  });
  // Reading the same ranges finds out which file failed, and why.
  if (!try_copy_mapped_pieces(pieces, targets.data())) for_each_row(rows, read_range);

  // A map shows later writes to its file, so make sure that there were none.
  std::vector<int64_t> checked;
  const size_t first = rows == 0 ? 0 : reads_++ * kFilesRechecked % rows;
  for (size_t i = 0; i < rows && checked.size() < std::min(kFilesRechecked, files_.size()); ++i) {
    const size_t row = first + i < rows ? first + i : first + i - rows;
    if (pieces[row].empty() || std::ranges::find(checked, files[row]) != checked.end()) continue;
    checked.push_back(files[row]);
    const FileVersion& file = files_[static_cast<size_t>(files[row])];
    try {
      struct stat status;
      if (stat(file.path.c_str(), &status) == 0) check_version(status, file);
    } catch (Fault& fault) {
      fault.row = static_cast<int64_t>(row);
      throw;
    }
  }
  return out;
}

}  // namespace recmill
