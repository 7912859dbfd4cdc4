#include "decode.h"

#include <stdexcept>

namespace recmill {
namespace {

constexpr size_t kNoColumn = SIZE_MAX;

// The six bytes between a short entry's key and its `size` bytes of values, when written as
// protobuf writes them: value, list and values, each as a tag and a one-byte length.
constexpr uint64_t value_header(uint8_t tag, uint64_t size) {
  return (kField2 | 4 << 8 | uint64_t{tag} << 16 | 2 << 24 | uint64_t{kField1} << 32) +
         size * 0x010001000100;
}

}  // namespace

// One call's state. Each record is first tried as the usual form, in which an entry can go straight
// to its column. Whatever is odd or wrong is undone and left to `read_any`, which alone throws.
class Decoder::Run {
 public:
  Run(const Decoder& decoder, size_t rows)
      : decoder_(decoder), columns_(decoder.specs_.size()), slots_(columns_.size() + 1) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      const ColumnSpec& spec = decoder.specs_[i];
      Column& column = columns_[i];
      if (spec.section == kLists) column.steps.push(int64_t{0});
      if (!spec.fixed) {
        column.splits.room(8 * (rows + 1));
        column.splits.push(int64_t{0});
      }
      if (is_dense(spec)) column.values.extend(checked_size(rows, row_size(spec)));
      Slot& slot = slots_[i];
      if (spec.key.size() <= 16 && spec.section == kFeatures)
        slot.words = KeyWords(as_bytes(spec.key));
      slot.tag = kind_tag(spec.kind);
      if (is_dense(spec) && spec.count == 1) slot.scalars = column.values.data();
    }
    for (Slot& slot : slots_) slot.next = &slots_.back();
  }

  void read(size_t row, Bytes record) {
    row_ = row;
    size_t found = 0;
    if (!decoder_.columns_[kLists].empty() || !read_usual(record, found)) return read_any(record);
    for (size_t i = 0; found < columns_.size(); ++i) {
      if (slots_[i].last_row == row) continue;
      put_missing(i);
      ++found;
    }
  }

  std::vector<Column> finish() { return std::move(columns_); }

 private:
  struct Slot {
    KeyWords words = never();  // only of keys that words identify
    Slot* next = nullptr;      // the column that followed this one last time
    uint8_t* scalars = nullptr;
    size_t last_row = SIZE_MAX;
    uint8_t tag = 0;
  };

  static KeyWords never() {
    KeyWords words;
    words.size = UINT64_MAX;
    return words;
  }
  static bool is_dense(const ColumnSpec& spec) { return spec.fixed && spec.section == kFeatures; }
  static size_t row_size(const ColumnSpec& spec) {
    return checked_size(spec.count, item_size(spec.kind));
  }

  size_t find(Section section, Bytes key) const {
    const int32_t id = decoder_.keys_[section].find(key);
    return id == KeyTable::kAbsent ? kNoColumn
                                   : decoder_.columns_[section][static_cast<size_t>(id)];
  }

  bool read_usual(Bytes record, size_t& found_out) {
    WireReader top(record);
    if (!top.more()) return false;
    const Field features = top.next();
    if (features.tag != kField1 || top.more()) return false;

    const size_t row = row_;
    size_t found = 0;
    Slot* previous = &slots_.back();
    const uint8_t* at = features.body.data();
    const uint8_t* const end = at + features.body.size();
    while (at != end) {
      // A short entry: 0A size 0A key_size key, the value header, the values.
      Entry entry;
      const auto left = static_cast<size_t>(end - at);
      const uint32_t head = left >= 4 ? load<uint32_t>(at) : 0;
      const size_t size = head >> 8 & 0xFF, key_size = head >> 24;
      uint64_t header = 0;
      if ((head & 0x00FF80FF) == 0x000A000A && size + 2 <= left && key_size + 8 <= size)
          [[likely]] {
        header = load<uint64_t>(at + key_size + 2) >> 16;
      }
      const size_t values_size = size - key_size - 8;
      if (header != 0 && (header & 0xFFFF) == (value_header(0, values_size) & 0xFFFF)) [[likely]] {
        entry = {{at + 4, key_size}, {at + 2, size}};
        at += size + 2;
      } else {
        header = 0;
        WireReader rest({at, left});
        const Field field = rest.next();
        if (field.tag != kField1 || !(entry = read_entry(field.body)).known) return false;
        at = rest.position();
      }

      Slot* slot = previous->next;
      if (!(slot->words == KeyWords(entry.key))) {
        const size_t index = find(kFeatures, entry.key);
        if (index == kNoColumn) {
          if (decoder_.closed_) return false;
          continue;
        }
        slot = previous->next = &slots_[index];
      }
      previous = slot;
      if (slot->last_row == row) return false;
      slot->last_row = row;
      ++found;

      const bool plain = header != 0 && header == value_header(slot->tag, values_size);
      if (plain && slot->scalars && put_scalar(*slot, row, {at - values_size, values_size}))
          [[likely]]
        continue;
      if (!put_usual(static_cast<size_t>(slot - slots_.data()), entry, plain ? values_size : 0))
        return false;
    }
    found_out = found;
    return true;
  }

  static bool put_scalar(const Slot& slot, size_t row, Bytes values) {
    const size_t size = values.size();
    if (slot.tag == kind_tag(Kind::kFloat)) {
      if (size != 4) return false;
      store(slot.scalars + 4 * row, load<uint32_t>(values.data()));
    } else if (slot.tag == kind_tag(Kind::kInt64)) {
      if (size - 1 >= 8) return false;
      // The entry's header lies before the values, so eight bytes that end with them are readable.
      const size_t spare = 64 - 8 * size;
      const uint64_t word = load<uint64_t>(values.data() + size - 8) >> spare;
      if ((word & kContinuationBits) != (kContinuationBits >> 8) >> spare) return false;
      store(slot.scalars + 8 * row, pack_septets(word));
    } else {
      store(slot.scalars + sizeof(Bytes) * row, values);
    }
    return true;
  }

  // `packed_size` is the size of the values at the entry's end, if known.
  [[gnu::noinline]] bool put_usual(size_t index, const Entry& entry, size_t packed_size) {
    const ColumnSpec& spec = decoder_.specs_[index];
    Column& column = columns_[index];
    try {
      if (packed_size > 0 && spec.kind == Kind::kInt64 && !spec.fixed && spec.count == 1) {
        read_packed_varints(entry.body.last(packed_size), column.values);
        column.splits.push(static_cast<int64_t>(column.values.size() / 8));
        return true;
      }
      return put_feature(index, entry);
    } catch (const Fault&) {
      return false;  // a later entry with this key may replace the bad one
    }
  }

  void read_any(Bytes record) {
    entries_.assign(columns_.size(), Entry{{}, {}, false});
    strays_.clear();
    const Lists lists = decoder_.columns_[kLists].empty() ? Lists::kIfPresent : Lists::kExpected;
    for_each_entry(record, lists, [&](Section section, const Entry& entry) {
      if (const size_t index = find(section, entry.key); index != kNoColumn) {
        entries_[index] = entry;
      } else if (decoder_.closed_ && has_kind(section, entry)) {
        throw Fault{"unexpected", as_string(entry.key)};
      } else if (const size_t other = find(section == kLists ? kFeatures : kLists, entry.key);
                 other != kNoColumn) {
        strays_.push_back(other);
      }
    });
    // Reading such a column as empty would hide the data that the record does hold under its key.
    for (size_t index : strays_) {
      if (!entries_[index].known) throw Fault{"section", decoder_.specs_[index].key};
    }
    for (size_t i = 0; i < columns_.size(); ++i) {
      Column& column = columns_[i];
      const ColumnSpec& spec = decoder_.specs_[i];
      if (spec.section == kLists) {
        put_steps(i, entries_[i]);
        continue;
      }
      if (!spec.fixed) {
        column.splits.truncate(8 * (row_ + 1));
        column.values.truncate(column.splits.items<size_t>().back() * item_size(spec.kind));
      }
      if (!entries_[i].known || !put_feature(i, entries_[i])) put_missing(i);
    }
  }

  bool has_kind(Section section, const Entry& entry) {
    bool found = false;
    const auto look = [&](const auto& feature) {
      scratch_.truncate(0);
      found |= read_feature(feature, scratch_) != Kind::kNone;
    };
    section == kLists ? for_each_step(entry, look) : look(entry);
    return found;
  }

  // Returns false, having stored nothing, for a Feature with no kind.
  template <class Feature>
  bool put_feature(size_t index, const Feature& feature) {
    const ColumnSpec& spec = decoder_.specs_[index];
    Column& column = columns_[index];
    scratch_.truncate(0);
    Buffer& out = is_dense(spec) ? scratch_ : column.values;
    const size_t start = out.size();
    const Kind kind = read_feature(feature, out);
    if (kind == Kind::kNone) return false;
    if (kind != spec.kind) {
      throw Fault{"kind", spec.key, static_cast<int64_t>(spec.kind), static_cast<int64_t>(kind)};
    }
    const size_t count = (out.size() - start) / item_size(kind);
    if (spec.fixed ? count != spec.count : spec.count > 1 && count % spec.count != 0) {
      throw Fault{spec.fixed ? "count" : "multiple", spec.key, static_cast<int64_t>(spec.count),
                  static_cast<int64_t>(count)};
    }
    if (is_dense(spec)) copy_bytes(column.values.data() + row_ * out.size(), out.bytes());
    if (!spec.fixed) column.splits.push(static_cast<int64_t>(out.size() / item_size(kind)));
    return true;
  }

  void put_steps(size_t index, const Entry& entry) {
    Column& column = columns_[index];
    int64_t steps = column.steps.items<int64_t>().back();
    if (!entry.known) column.missing.push(static_cast<int64_t>(row_));
    for_each_step(entry, [&](Bytes feature) {
      if (!put_feature(index, feature)) put_absent(index);
      ++steps;
    });
    column.steps.push(steps);
  }

  void put_missing(size_t index) {
    columns_[index].missing.push(static_cast<int64_t>(row_));
    put_absent(index);
  }

  void put_absent(size_t index) {
    const ColumnSpec& spec = decoder_.specs_[index];
    Column& column = columns_[index];
    if (!spec.fixed) return column.splits.push(int64_t{column.splits.items<int64_t>().back()});
    if (!spec.has_fill) throw Fault{"missing", spec.key};
    const size_t size = row_size(spec);
    uint8_t* to = is_dense(spec) ? column.values.data() + row_ * size : column.values.extend(size);
    for (const std::string& item : spec.fill) {
      if (spec.kind == Kind::kBytes) {
        store(to, as_bytes(item));
        to += sizeof(Bytes);
      } else {
        copy_bytes(to, as_bytes(item));
      }
    }
  }

  const Decoder& decoder_;
  std::vector<Column> columns_;
  std::vector<Slot> slots_;  // one for each column, and one that stands before the first entry
  std::vector<Entry> entries_;
  std::vector<size_t> strays_;  // columns whose key the record has in the other section
  Buffer scratch_;
  size_t row_ = 0;
};

Decoder::Decoder(std::vector<ColumnSpec> specs, bool closed)
    : specs_(std::move(specs)), closed_(closed) {
  for (size_t i = 0; i < specs_.size(); ++i) {
    const ColumnSpec& spec = specs_[i];
    const bool fill_fits =
        spec.kind == Kind::kBytes
            ? spec.fill.size() == spec.count
            : spec.fill.size() == 1 &&
                  spec.fill[0].size() == checked_size(spec.count, item_size(spec.kind));
    if (spec.kind == Kind::kNone || (spec.has_fill && !fill_fits)) {
      throw std::invalid_argument("a column needs a kind, and a fill of its own size");
    }
    KeyTable& keys = keys_[spec.section];
    if (static_cast<size_t>(keys.add(as_bytes(spec.key))) != columns_[spec.section].size()) {
      throw std::invalid_argument("two columns read the feature " + spec.key);
    }
    columns_[spec.section].push_back(static_cast<uint32_t>(i));
  }
}

std::vector<Column> Decoder::decode(std::span<const Bytes> records) const {
  Run run(*this, records.size());
  for_each_row(records.size(), [&](size_t row) { run.read(row, records[row]); });
  return run.finish();
}

}  // namespace recmill
