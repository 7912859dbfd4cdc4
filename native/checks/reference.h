// A slow, plain reading of records, to compare the kernels with.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <vector>

#include "example.h"

#define REQUIRE(...)                                                       \
  if (!(__VA_ARGS__)) {                                                    \
    std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
    std::abort();                                                          \
  }

namespace recmill::checks {

// The result, or nothing if the input is refused.
template <class Work>
auto attempt(Work&& work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const Fault&) {
    return std::nullopt;
  }
}

inline std::vector<uint8_t> from_hex(std::string_view digits) {
  std::vector<uint8_t> bytes;
  for (size_t at = 0; at < digits.size(); at += 2) {
    bytes.push_back(
        static_cast<uint8_t>(std::stoi(std::string(digits.substr(at, 2)), nullptr, 16)));
  }
  return bytes;
}

struct Feature {
  Kind kind;
  std::vector<std::string> values;  // each as its bytes
  bool operator==(const Feature&) const = default;
};

using Message = std::map<std::pair<Section, std::string>, std::vector<Feature>>;

inline std::vector<std::string> as_strings(Kind kind, const Buffer& values) {
  std::vector<std::string> strings;
  for (size_t at = 0; at < values.size(); at += item_size(kind)) {
    const Bytes item = values.bytes().subspan(at, item_size(kind));
    strings.push_back(as_string(kind == Kind::kBytes ? load<Bytes>(item.data()) : item));
  }
  return strings;
}

// A byte at a time.
inline std::vector<uint64_t> read_varints(Bytes packed) {
  std::vector<uint64_t> values;
  for (WireReader reader(packed); reader.more();) values.push_back(reader.varint());
  return values;
}

// Every path gives the plain reading after what the buffer held, or leaves the buffer as it was.
inline void check_varints(Bytes packed) {
  const auto expected = attempt([&] { return read_varints(packed); });
  for (const std::string& path : varint_paths()) {
    use_varint_path(path);
    Buffer out;
    out.push(uint64_t{7});
    REQUIRE(try_read_packed_varints(packed, out) == expected.has_value());
    const auto found = out.items<uint64_t>();
    REQUIRE(found[0] == 7);
    REQUIRE(std::ranges::equal(found.subspan(1), expected.value_or(std::vector<uint64_t>{})));
  }
  use_varint_path(varint_paths().front());
}

inline Message read_message(Bytes record, Lists lists) {
  Message message;
  for_each_entry(record, lists, [&](Section section, const Entry& entry) {
    std::vector<Feature>& features = message[{section, as_string(entry.key)}] = {};
    const auto add = [&](const auto& feature) {
      Buffer values;
      const Kind kind = read_feature(feature, values);
      features.push_back({kind, as_strings(kind, values)});
    };
    section == kLists ? for_each_step(entry, add) : add(entry);
  });
  return message;
}

}  // namespace recmill::checks
