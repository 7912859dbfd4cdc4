#include "survey.h"

#include <algorithm>

namespace recmill {

void Survey::add(std::span<const Bytes> records) {
  std::vector<size_t> found;
  for (Entry& entry : latest_) entry.known = false;  // an earlier call may have thrown midway
  for_each_row(records.size(), [&](size_t row) {
    found.clear();
    for_each_entry(records[row], Lists::kIfPresent, [&](Section section, const Entry& entry) {
      const size_t index = index_of(section, entry.key);
      if (!std::exchange(latest_[index], entry).known) found.push_back(index);
    });
    for (size_t index : found) {
      FeatureFacts& facts = facts_[index];
      const Entry entry = std::exchange(latest_[index], {{}, {}, false});
      if (facts.section == kLists) {
        ++facts.records;
        for_each_step(entry, [&](Bytes step) {
          values_.truncate(0);
          note(facts, read_feature(step, values_));
        });
        continue;
      }
      values_.truncate(0);
      if (const Kind kind = read_feature(entry, values_); kind != Kind::kNone) {
        ++facts.records;
        note(facts, kind);
      }
    }
    ++records_;
  });
}

size_t Survey::index_of(Section section, Bytes key) {
  int32_t id = keys_[section].find(key);
  if (id == KeyTable::kAbsent) {
    if (facts_.size() >= max_features_) {
      throw Fault{"too_many_features", "", static_cast<int64_t>(max_features_)};
    }
    id = keys_[section].add(key);
    indices_[section].push_back(facts_.size());
    facts_.push_back({.key = as_string(key), .section = section, .tensor = {}});
    latest_.push_back({{}, {}, false});
  }
  return indices_[section][static_cast<size_t>(id)];
}

void Survey::note(FeatureFacts& facts, Kind kind) {
  if (facts.kind == Kind::kNone) facts.kind = kind;
  if (kind != Kind::kNone && kind != facts.kind && (!wanted_ || wanted_->contains(facts.key))) {
    throw Fault{"kinds_differ", facts.key, static_cast<int64_t>(facts.kind),
                static_cast<int64_t>(kind)};
  }
  const size_t count = values_.size() / item_size(kind);
  facts.fewest = std::min(facts.fewest, count);
  facts.most = std::max(facts.most, count);
  if (!facts.all_tensors) return;

  std::optional<TensorType> type;
  if (kind == Kind::kBytes && count == 1) type = strict_tensor_type(values_.items<Bytes>()[0]);
  if (!facts.tensor) facts.tensor = type;
  facts.all_tensors = type && type->dtype == facts.tensor->dtype;
  facts.same_shape &= type == facts.tensor;
}

}  // namespace recmill
