#include "decode.h"

#include <bit>
#include <optional>
#include <stdexcept>

#include "bulk_copier.h"
#include "entry_walker.h"

namespace recmill {
namespace {

// Where a record holds a column's value: a Feature, a whole entry, or with null data, nowhere.
struct Found {
  static constexpr size_t kIsEntry = size_t{1} << 63;  // fails every test for a short Feature

  static Found entry(const Entry& entry) {
    return {entry.body.data(), entry.body.size() | kIsEntry};
  }
  bool is_entry() const { return size >= kIsEntry; }
  Entry as_entry() const { return {{}, {data, size & ~kIsEntry}}; }
  Bytes feature() const { return {data, is_entry() ? 0 : size}; }

  const uint8_t* data = nullptr;
  size_t size = 0;
};

bool is_dense(const ColumnSpec& spec) { return spec.fixed && spec.section == kFeatures; }
size_t row_size(const ColumnSpec& spec) { return checked_size(spec.count, item_size(spec.kind)); }

constexpr float kPastInt64 = 0x1p63f;

// These two convert the values from byte `start` on, in place. One that would change is a Fault.
void cast_to_floats(const std::string& key, Buffer& values, size_t start) {
  const size_t count = (values.size() - start) / 8;
  uint8_t* const data = values.data() + start;
  for (size_t i = 0; i < count; ++i) {
    const auto whole = load<int64_t>(data + 8 * i);
    const auto real = static_cast<float>(whole);
    if (real >= kPastInt64 || static_cast<int64_t>(real) != whole)
      throw Fault{"inexact_float", key, 0, whole};
    store(data + 4 * i, real);
  }
  values.truncate(start + 4 * count);
}

void cast_to_ints(const std::string& key, Buffer& values, size_t start) {
  const size_t count = (values.size() - start) / 4;
  for (size_t i = 0; i < count; ++i) {
    const auto real = load<float>(values.data() + start + 4 * i);
    const bool is_in_range = real >= -kPastInt64 && real < kPastInt64;
    if (!is_in_range || static_cast<float>(static_cast<int64_t>(real)) != real)
      throw Fault{"inexact_int", key, 0, std::bit_cast<uint32_t>(real)};
  }
  values.extend(4 * count);
  uint8_t* const data = values.data() + start;
  for (size_t i = count; i-- > 0;)
    store(data + 8 * i, static_cast<int64_t>(load<float>(data + 4 * i)));
}

// Fills one column, a few rows at a time.
class ColumnWriter {
 public:
  ColumnWriter(const ColumnSpec& spec, size_t rows) : spec_(spec) {
    if (spec.section == kLists) column_.steps.push(int64_t{0});
    if (is_dense(spec)) column_.values.extend(checked_size(rows, row_size(spec)));
    if (!spec.fixed) {
      column_.splits.room(8 * (rows + 1));
      column_.splits.push(int64_t{0});
    }
  }

  void put(size_t first_row, std::span<const Found> rows, Buffer& scratch) {
    const auto each = [&](auto&& put_quickly) {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (!put_quickly(i, rows[i])) [[unlikely]]
          put_any(first_row + i, rows[i], scratch);
      }
    };
    if (is_dense(spec_) && spec_.kind == Kind::kFloat && spec_.count > 1) {
      const size_t size = row_size(spec_);
      const BulkCopier copier(column_.values.size());
      return each([&](size_t i, Found found) {
        Bytes floats = found.feature();
        if (!enter_only_run(floats, Kind::kFloat) || floats.size() != size) return false;
        copier.copy(column_.values.data() + (first_row + i) * size, floats);
        return true;
      });
    }
    if (spec_.section == kLists || spec_.count != 1)
      return each([](size_t, Found) { return false; });
    if (!spec_.fixed)
      return each([&](size_t, Found found) { return put_short_list(found.feature()); });

    uint8_t* const out = column_.values.data() + first_row * item_size(spec_.kind);
    if (spec_.kind == Kind::kFloat) {
      each([&](size_t i, Found found) {
        if (found.size != 8 || !is_short_feature({found.data, 8}, Kind::kFloat)) return false;
        store(out + 4 * i, load<uint32_t>(found.data + 4));
        return true;
      });
    } else if (spec_.kind == Kind::kInt64) {
      each([&](size_t i, Found found) {
        uint64_t value;
        if (found.size > 12 || !read_short_int({found.data, found.size}, value)) return false;
        store(out + 8 * i, value);
        return true;
      });
    } else {
      each([&](size_t i, Found found) {
        if (!is_short_feature(found.feature(), Kind::kBytes)) return false;
        store(out + sizeof(Bytes) * i, found.feature().subspan(4));
        return true;
      });
    }
  }

  Column finish() { return std::move(column_); }

 private:
  bool put_short_list(Bytes feature) {
    if (spec_.kind != Kind::kInt64 || !is_short_feature(feature, Kind::kInt64)) return false;
    if (!try_read_packed_varints(feature.subspan(4), column_.values)) return false;
    column_.splits.push(static_cast<int64_t>(column_.values.size() / 8));
    return true;
  }

  [[gnu::noinline]] void put_any(size_t row, Found found, Buffer& scratch) {
    try {
      if (spec_.section == kLists) return put_steps(row, found, scratch);
      if (found.data && (found.is_entry() ? put_feature(row, found.as_entry(), scratch)
                                          : put_feature(row, found.feature(), scratch))) {
        return;
      }
      column_.missing.push(static_cast<int64_t>(row));
      put_absent(row);
    } catch (Fault& fault) {
      fault.row = static_cast<int64_t>(row);
      throw;
    }
  }

  // Returns false, having stored nothing, for a Feature with no kind.
  template <class Feature>
  bool put_feature(size_t row, const Feature& feature, Buffer& scratch) {
    Buffer& values = column_.values;
    if (!is_dense(spec_)) {
      if (!append_feature(feature, values)) return false;
      if (!spec_.fixed)
        column_.splits.push(static_cast<int64_t>(values.size() / item_size(spec_.kind)));
      return true;
    }
    const size_t size = row_size(spec_), whole = values.size();
    if (spec_.count == 1 || whole - (row + 1) * size < kVarintSlack) {
      scratch.truncate(0);
      if (!append_feature(feature, scratch)) return false;
      copy_bytes(values.data() + row * size, scratch.bytes());
      return true;
    }
    // Rows are filled in order, so a vector is read in place, with the later rows as its slack.
    values.truncate(row * size);
    const bool has_kind = append_feature(feature, values);
    values.truncate(whole);
    return has_kind;
  }

  template <class Feature>
  bool append_feature(const Feature& feature, Buffer& out) const {
    const size_t start = out.size();
    const Kind kind = read_feature(feature, out);
    if (kind == Kind::kNone) return false;
    if (kind != spec_.kind) [[unlikely]]
      cast_or_refuse(kind, out, start);
    const size_t count = (out.size() - start) / item_size(spec_.kind);
    if (spec_.fixed ? count != spec_.count : spec_.count > 1 && count % spec_.count != 0) {
      throw Fault{spec_.fixed ? "count" : "multiple", spec_.key, static_cast<int64_t>(spec_.count),
                  static_cast<int64_t>(count)};
    }
    return true;
  }

  [[gnu::noinline]] void cast_or_refuse(Kind found, Buffer& values, size_t start) const {
    if (!spec_.cast || found == Kind::kBytes || spec_.kind == Kind::kBytes) {
      throw Fault{"kind", spec_.key, static_cast<int64_t>(spec_.kind), static_cast<int64_t>(found)};
    }
    (found == Kind::kInt64 ? cast_to_floats : cast_to_ints)(spec_.key, values, start);
  }

  void put_steps(size_t row, Found found, Buffer& scratch) {
    int64_t steps = column_.steps.items<int64_t>().back();
    if (!found.data) column_.missing.push(static_cast<int64_t>(row));
    const bool wants_one_string = spec_.kind == Kind::kBytes && spec_.fixed && spec_.count == 1;
    for_each_step(found.as_entry(), [&](Bytes feature) {
      if (Bytes value = feature; wants_one_string && enter_only_run(value, Kind::kBytes)) {
        column_.values.push(value);
      } else if (!put_feature(row, feature, scratch)) {
        put_absent(row);
      }
      ++steps;
    });
    column_.steps.push(steps);
  }

  void put_absent(size_t row) {
    if (!spec_.fixed) return column_.splits.push(int64_t{column_.splits.items<int64_t>().back()});
    if (!spec_.has_fill) throw Fault{"missing", spec_.key};
    const size_t size = spec_.count * item_size(spec_.kind);
    uint8_t* to =
        is_dense(spec_) ? column_.values.data() + row * size : column_.values.extend(size);
    for (const std::string& item : spec_.fill) {
      if (spec_.kind == Kind::kBytes) {
        store(to, as_bytes(item));
        to += sizeof(Bytes);
      } else {
        copy_bytes(to, as_bytes(item));
      }
    }
  }

  const ColumnSpec& spec_;
  Column column_;
};

}  // namespace

// Finds the columns' values in a block of records. Decoding a block column by column afterwards
// keeps branches predictable whatever order the keys come in.
class Decoder::Locator {
 public:
  explicit Locator(const Decoder& decoder)
      : decoder_(decoder),
        unwanted_(decoder.specs_.size()),
        block_rows_(std::clamp<size_t>(4096 / (unwanted_ + 1), 1, 16)),
        found_((unwanted_ + 1) * block_rows_) {}

  size_t block_rows() const { return block_rows_; }
  std::span<const Found> column(size_t index, size_t rows) const {
    return {&found_[index * block_rows_], rows};
  }
  void clear() { std::ranges::fill(found_, Found{}); }

  void locate(size_t row, Bytes record) {
    Found* const slots = &found_[row];
    Bytes map;
    const bool is_usual =
        is_plain_example(record, map) && decoder_.columns_[kLists].empty() &&
        walker_.walk(
            map, [&](Bytes key) { return find(kFeatures, key) * block_rows_; },
            [&](size_t slot, Bytes feature) { slots[slot] = {feature.data(), feature.size()}; });
    if (!is_usual || (decoder_.closed_ && slots[unwanted_ * block_rows_].data))
      locate_any(slots, record);
  }

 private:
  size_t find(Section section, Bytes key) const {
    const int32_t id = decoder_.keys_[section].find(key);
    return id == KeyTable::kAbsent ? unwanted_
                                   : decoder_.columns_[section][static_cast<size_t>(id)];
  }

  void locate_any(Found* slots, Bytes record) {
    strays_.clear();
    const Lists lists = decoder_.columns_[kLists].empty() ? Lists::kIfPresent : Lists::kExpected;
    for_each_entry(record, lists, [&](Section section, const Entry& entry) {
      if (const size_t index = find(section, entry.key); index != unwanted_) {
        slots[index * block_rows_] = Found::entry(entry);
      } else if (decoder_.closed_ && has_kind(section, entry)) {
        throw Fault{"unexpected", as_string(entry.key)};
      } else if (const size_t other = find(section == kLists ? kFeatures : kLists, entry.key);
                 other != unwanted_) {
        strays_.push_back(other);
      }
    });
    // Reading such a column as empty would hide the data that the record does hold under its key.
    for (size_t index : strays_) {
      if (!slots[index * block_rows_].data) throw Fault{"section", decoder_.specs_[index].key};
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

  const Decoder& decoder_;
  const size_t unwanted_;  // the number of a column that takes all other keys
  const size_t block_rows_;
  std::vector<Found> found_;    // by column, then by row
  std::vector<size_t> strays_;  // columns whose key the record has in the other section
  EntryWalker walker_;
  Buffer scratch_;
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
  constexpr size_t kRecordsAhead = 2, kMostPrefetched = 1024;  // another core may have read them
  std::vector<ColumnWriter> writers;
  writers.reserve(specs_.size());
  for (const ColumnSpec& spec : specs_) writers.emplace_back(spec, records.size());
  Locator locator(*this);
  Buffer scratch;
  for (size_t first = 0; first < records.size(); first += locator.block_rows()) {
    size_t rows = std::min(locator.block_rows(), records.size() - first);
    // Each fault cuts the block short, so the one that is left at the end is the earliest.
    std::optional<Fault> earliest;
    const auto attempt = [&](size_t base, auto&& work) {
      try {
        work();
      } catch (Fault& fault) {
        fault.row += static_cast<int64_t>(base);
        rows = static_cast<size_t>(fault.row) - first;
        earliest = std::move(fault);
      }
    };
    locator.clear();
    attempt(first, [&] {
      for_each_row(rows, [&](size_t row) {
        if (const size_t later = first + row + kRecordsAhead; later < records.size())
          prefetch(records[later], kMostPrefetched);
        locator.locate(row, records[first + row]);
      });
    });
    for (size_t i = 0; i < writers.size(); ++i) {
      attempt(0, [&] { writers[i].put(first, locator.column(i, rows), scratch); });
    }
    if (earliest) throw *earliest;
  }
  std::vector<Column> columns;
  for (ColumnWriter& writer : writers) columns.push_back(writer.finish());
  return columns;
}

}  // namespace recmill
