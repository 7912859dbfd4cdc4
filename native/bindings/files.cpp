#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "file_set.h"
#include "glue.h"
#include "idx.h"
#include "range_scanner.h"
#include "salvage.h"

namespace recmill::glue {
namespace {

// Where each frame starts in the file, given that `bytes` start at `base`.
Buffer frame_offsets(std::span<const Bytes> payloads, Bytes bytes, int64_t base) {
  Buffer offsets(8 * payloads.size());
  int64_t* to = offsets.items<int64_t>().data();
  for (Bytes payload : payloads) *to++ = base + (payload.data() - kHeaderSize - bytes.data());
  return offsets;
}

std::tuple<Spans, Array<int64_t>, size_t, uint64_t, std::string> scan(nb::handle buffer,
                                                                      int64_t base,
                                                                      uint64_t max_length) {
  const Held held(buffer);
  Scan found;
  auto offsets = to_array<int64_t>(without_gil([&] {
    found = scan_frames(held.bytes, max_length);
    return frame_offsets(found.payloads, held.bytes, base);
  }));
  return {Spans{std::move(found.payloads), held.owner, Spans::kOneRun}, std::move(offsets),
          found.consumed, found.next_length, found.problem ? found.problem : ""};
}

std::tuple<Spans, Array<int64_t>, size_t, uint64_t, bool> salvage(nb::handle buffer, int64_t base,
                                                                  uint64_t to_come, bool in_step,
                                                                  uint64_t max_length) {
  const Held held(buffer);
  Salvage found;
  auto offsets = to_array<int64_t>(without_gil([&] {
    found = salvage_frames(held.bytes, to_come, in_step, max_length);
    return frame_offsets(found.payloads, held.bytes, base);
  }));
  return {Spans{std::move(found.payloads), held.owner, Spans::kFramed}, std::move(offsets),
          found.consumed, found.wanted, found.in_step};
}

Spans check(nb::handle buffer, const Int64s& slot_sizes, bool padded) {
  const Held held(buffer);
  return {without_gil([&] { return check_frames(held.bytes, slot_sizes, padded); }), held.owner,
          Spans::kFramed};
}

std::optional<Array<int64_t>> read_idx(nb::handle text) {
  const View view(text);
  std::optional<Buffer> offsets = without_gil([&] { return parse_idx(view.bytes()); });
  if (!offsets) return std::nullopt;
  return to_array<int64_t>(std::move(*offsets));
}

using Version = std::tuple<nb::bytes, int64_t, std::optional<nb::int_>>;

// A file's time may be before 1970, or too far ahead for 64 bits.
uint64_t wrapped(const nb::int_& time) { return PyLong_AsUnsignedLongLongMask(time.ptr()); }

FileVersion to_version(const Version& version) {
  const auto& [path, size, modified_ns] = version;
  return {{path.c_str(), path.size()},
          size,
          modified_ns ? std::optional(wrapped(*modified_ns)) : std::nullopt};
}

std::tuple<Spans, Array<int64_t>, int64_t, int64_t, size_t> scan_range(const RangeScanner& self,
                                                                       int64_t start, int64_t stop,
                                                                       size_t capacity,
                                                                       bool is_at_frame) {
  ScannedRange found;
  auto offsets = to_array<int64_t>(without_gil([&] {
    found = self.scan(start, stop, capacity, is_at_frame);
    return frame_offsets(found.payloads, found.buffer.bytes(), found.base);
  }));
  return {
      Spans{std::move(found.payloads), own(new Buffer(std::move(found.buffer))), Spans::kOneRun},
      std::move(offsets), found.start, found.end, found.largest_frame};
}

void bind_range_scanner(nb::module_& module) {
  nb::class_<RangeScanner>(module, "RangeScanner")
      .def(
          "__init__",
          [](RangeScanner* self, const Version& version, int64_t end, uint64_t max_length) {
            const FileVersion file = to_version(version);
            without_gil([&] { new (self) RangeScanner(file, end, max_length); });
          },
          "version"_a, "end"_a, "max_length"_a)
      .def("scan", &scan_range, "start"_a, "stop"_a, "capacity"_a, "is_at_frame"_a,
           "Returns the records, their offsets, their start and end, and the largest frame's size.")
      .def(
          "skim",
          [](const RangeScanner& self, int64_t start, size_t most) {
            return without_gil([&] { return self.skim(start, most); });
          },
          "start"_a, "most"_a,
          "Returns the offsets of the next frames whose headers are cached and sound, and their "
          "end.");
}

Spans read_records(FileSet& self, const Int64s& firsts, const Int64s& offsets,
                   const Int64s& records, bool padded) {
  Buffer buffer;
  std::vector<Bytes> payloads = without_gil([&] {
    auto [frames, sizes] = self.read_frames(firsts, offsets, records);
    buffer = std::move(frames);
    return check_frames(buffer.bytes(), sizes, padded);
  });
  return {std::move(payloads), own(new Buffer(std::move(buffer))), Spans::kFramed};
}

void read_into(int descriptor, int64_t start, nb::handle buffer, int64_t size,
               const nb::int_& modified_ns) {
  const View view(buffer, PyBUF_WRITABLE);
  const FileVersion version{{}, size, wrapped(modified_ns)};
  ReleaseGil released;
  read_fully(descriptor, start, view.bytes().size(), const_cast<uint8_t*>(view.bytes().data()));
  check_version(descriptor, version);
}

void bind_file_set(nb::module_& module) {
  nb::class_<FileSet>(module, "FileSet")
      .def(
          "__init__",
          [](FileSet* self, const std::vector<Version>& versions, bool read_around) {
            std::vector<FileVersion> files;
            for (const Version& version : versions) files.push_back(to_version(version));
            new (self) FileSet(std::move(files), read_around);
          },
          "versions"_a, "read_around"_a,
          "Each version is a path, a size and a modification time in ns, or None for any.")
      .def(
          "read",
          [](FileSet& self, const Int64s& files, const Int64s& starts, const Int64s& sizes) {
            return to_array<uint8_t>(without_gil([&] { return self.read(files, starts, sizes); }));
          },
          "files"_a, "starts"_a, "sizes"_a)
      .def("read_records", &read_records, "firsts"_a, "offsets"_a, "records"_a, "padded"_a,
           "Looks records up in a joined index, reads them and checks them.");
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def(
      "allocate", [](size_t size) { return to_array<uint8_t>(Buffer(size)); }, "size"_a,
      "Uninitialised bytes from the pool.");
  module.def(
      "allocate_view", [](size_t size) { return to_memory_view(Buffer(size)); }, "size"_a,
      "The same, as a memoryview.");
  module.def("read_into", &read_into, "descriptor"_a, "start"_a, "buffer"_a, "size"_a,
             "modified_ns"_a, "Fills the buffer from a file, which must still be of this version.");
  module.def(
      "reserve_at_end",
      [](int descriptor, int64_t size) { without_gil([&] { reserve_at_end(descriptor, size); }); },
      "descriptor"_a, "size"_a, "Prepares a write to the file's end. The file's size stays.");
  module.def(
      "crc32c",
      [](nb::handle buffer, uint32_t crc) {
        const View view(buffer);
        return without_gil([&] { return crc32c(view.bytes(), crc); });
      },
      "buffer"_a, "crc"_a = 0);
  module.def("crc32c_paths", &crc32c_paths);
  module.def("use_crc32c_path", &use_crc32c_path, "name"_a);
  module.def(
      "header_length",
      [](nb::handle buffer) -> std::optional<uint64_t> {
        const View view(buffer);
        if (view.bytes().size() < kHeaderSize || !header_is_sound(view.bytes().data()))
          return std::nullopt;
        return load<uint64_t>(view.bytes().data());
      },
      "buffer"_a, "The payload length, if the bytes start with a sound header.");
  module.def("scan", &scan, "buffer"_a, "base"_a, "max_length"_a,
             "Returns the leading sound records, their offsets, the bytes consumed, the next "
             "frame's length and its problem.");
  module.def("salvage", &salvage, "buffer"_a, "base"_a, "to_come"_a, "in_step"_a, "max_length"_a,
             "Returns all sound records, their offsets, the bytes consumed, the bytes wanted and "
             "in_step.");
  module.def("check_frames", &check, "buffer"_a, "slot_sizes"_a, "padded"_a);
  module.def("parse_idx", &read_idx, "text"_a);
  bind_file_set(module);
  bind_range_scanner(module);
}

}  // namespace recmill::glue
