// The structure of Example and SequenceExample, read by protobuf's rules.
#pragma once

#include "buffer.h"
#include "varints.h"
#include "wire.h"

namespace recmill {

// The values are Feature's field numbers.
enum class Kind : uint8_t { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

constexpr uint8_t kind_tag(Kind kind) {
  return static_cast<uint8_t>(make_tag(static_cast<uint32_t>(kind), kDelimited));
}

// How one value is held in memory: as Bytes, float or int64_t.
constexpr size_t item_size(Kind kind) {
  return kind == Kind::kBytes ? sizeof(Bytes) : kind == Kind::kFloat ? 4 : 8;
}

// The two maps of a record: an Example's features or a SequenceExample's context, and its lists.
enum Section : uint8_t { kFeatures = 0, kLists = 1 };

struct Entry {
  Bytes key;
  Bytes body;
  bool known = true;  // protobuf sets aside an entry that has fields besides key and value
};

Entry read_unusual_entry(Bytes body);

inline Entry read_entry(Bytes body) {
  if (body.size() >= 4 && body.size() < 128 && body[0] == kField1) [[likely]] {
    const size_t value_at = 2 + size_t{body[1]};
    if (value_at + 2 <= body.size() && body[value_at] == kField2 &&
        body[value_at + 1] == body.size() - value_at - 2) [[likely]] {
      return {body.subspan(2, body[1]), body};
    }
  }
  return read_unusual_entry(body);
}

// Each appends a Feature's values to `out` and returns their kind.
Kind read_feature(Bytes feature, Buffer& out);
Kind read_feature(const Entry& entry, Buffer& out);

// In an Example, field 2 is unknown and may hold anything.
bool is_feature_lists(Bytes message);

// Whether a field 2 that is not feature lists is passed over or is an error.
enum class Lists { kIfPresent, kExpected };

// Tells Examples from other messages that happen to parse: those have unknown fields and no entry.
struct Evidence {
  bool entries = false, unknown = false;
  void check() const {
    if (unknown && !entries) throw Fault{"foreign"};
  }
};

// Calls `visit(section, entry)` in wire order. Of entries with one key, the last counts.
template <class Visit>
void for_each_entry(Bytes record, Lists lists, Visit&& visit) {
  Evidence evidence;
  for (WireReader top(record); top.more();) {
    const Field map = top.next();
    if (map.tag != kField1 &&
        !(map.tag == kField2 && (lists == Lists::kExpected || is_feature_lists(map.body)))) {
      evidence.unknown = true;
      continue;
    }
    const Section section = map.tag == kField1 ? kFeatures : kLists;
    for (WireReader entries(map.body); entries.more();) {
      const Field field = entries.next();
      const Entry entry = field.tag == kField1 ? read_entry(field.body) : Entry{{}, {}, false};
      (entry.known ? evidence.entries : evidence.unknown) = true;
      if (entry.known) {
        visit(section, entry);
      } else if (section == kFeatures) {
        Buffer values;  // protobuf refuses a garbled value even in an entry that it sets aside
        read_feature(entry, values);
      }
    }
  }
  evidence.check();
}

inline void read_packed_varints(Bytes packed, Buffer& out) {
  if (!try_read_packed_varints(packed, out)) malformed();
}

// Calls `visit(feature)` for each step of a feature list.
template <class Visit>
void for_each_step(const Entry& entry, Visit&& visit) {
  constexpr size_t kStepsAhead = 16;
  for (WireReader fields(entry.body); fields.more();) {
    const Field value = fields.next();
    if (value.tag != kField2) continue;
    for (WireReader steps(value.body); steps.more();) {
      const uint8_t* const start = steps.position();
      const Field step = steps.next();
      // Each header gives the place of the next, but steps are often of one size.
      prefetch_at(start, kStepsAhead * static_cast<size_t>(steps.position() - start));
      if (step.tag == kField1) visit(step.body);
    }
  }
}

}  // namespace recmill
