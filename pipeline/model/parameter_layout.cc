#include "pipeline/model/parameter_layout.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "pipeline/device/buffer.h"

namespace tessera {
namespace {

// Every parameter, and every rank's share of a unit, starts on a cache line.
constexpr int64_t kAlignmentFloats = 16;

}  // namespace

struct ParameterLayout::Entry {
  Parameter parameter;
  std::pair<const Module*, int> owner_and_index;
  std::pair<const Module*, int> owner_and_layer;
};

int64_t Parameter::size() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

ParameterLayout::ParameterLayout(const Module& root, const DenseSharding& sharding) {
  std::vector<Entry> shardable;
  std::vector<Entry> replicated;
  std::vector<Entry> untrained;
  std::vector<ParameterSpec> specs;
  for (KeyedTensor& keyed : TensorsOf(root)) {
    const auto* owner = dynamic_cast<const TrainedModule*>(keyed.owner);
    if (owner == nullptr) continue;
    if (keyed.index == 0) specs = owner->parameters();
    const ParameterSpec& spec = specs[keyed.index];
    std::vector<Entry>& trained = spec.stays_replicated ? replicated : shardable;
    (spec.is_trained ? trained : untrained)
        .push_back({{keyed.tensor.name, std::move(keyed.aliases), spec.shape, spec.initializer,
                     spec.is_trained},
                    {owner, keyed.index},
                    {owner, spec.layer}});
  }
  if (sharding.ranks > 1) {
    AddShardedUnits(shardable, sharding);
  } else {
    replicated.insert(replicated.begin(), shardable.begin(), shardable.end());
  }
  OpenUnit(/*is_sharded=*/false);
  for (const Entry& entry : replicated) {
    Add(entry);
  }
  trained_size_ = units_.back().start + units_.back().size;
  for (const Entry& entry : untrained) {
    Add(entry);
  }
  CloseUnit(1);
}

void ParameterLayout::AddShardedUnits(const std::vector<Entry>& entries,
                                      const DenseSharding& sharding) {
  int64_t in_unit = 0;  // Without padding.
  for (size_t first = 0, end = 0; first < entries.size(); first = end) {
    int64_t in_layer = 0;
    while (end < entries.size() && entries[end].owner_and_layer == entries[first].owner_and_layer) {
      in_layer += entries[end++].parameter.size();
    }
    if (first == 0 || in_unit + in_layer > sharding.unit_size) {
      if (first > 0) CloseUnit(sharding.ranks);
      OpenUnit(/*is_sharded=*/true);
      in_unit = 0;
    }
    in_unit += in_layer;
    for (size_t index = first; index < end; ++index) {
      Add(entries[index]);
    }
  }
  if (!entries.empty()) CloseUnit(sharding.ranks);
}

void ParameterLayout::OpenUnit(bool is_sharded) {
  units_.push_back({.is_sharded = is_sharded, .start = units_.empty() ? 0 : held_size()});
}

void ParameterLayout::Add(const Entry& entry) {
  Parameter parameter = entry.parameter;
  parameter.unit = static_cast<int>(units_.size()) - 1;
  const bool follows = !list_.empty() && list_.back().unit == parameter.unit;
  parameter.index = follows ? list_.back().index + 1 : 0;
  parameter.offset = units_.back().size;
  units_.back().size += RoundUp(parameter.size(), kAlignmentFloats);

  by_owner_[entry.owner_and_index] = list_.size();
  by_name_[parameter.name] = list_.size();
  for (const std::string& alias : parameter.aliases) {
    by_name_[alias] = list_.size();
  }
  list_.push_back(std::move(parameter));
}

void ParameterLayout::CloseUnit(int ranks) {
  ParameterUnit& unit = units_.back();
  unit.size = RoundUp(unit.size, ranks * kAlignmentFloats);
  unit.share = unit.size / ranks;
}

int64_t ParameterLayout::largest_sharded_unit() const {
  int64_t largest = 0;
  for (const ParameterUnit& unit : units_) {
    if (unit.is_sharded) largest = std::max(largest, unit.size);
  }
  return largest;
}

const Parameter* ParameterLayout::Find(const std::string& name) const {
  const auto entry = by_name_.find(name);
  return entry == by_name_.end() ? nullptr : &list_[entry->second];
}

const Parameter& ParameterLayout::Of(const Module& module, int index) const {
  return list_[by_owner_.at({&module, index})];
}

std::pair<int64_t, int64_t> ParameterLayout::RangeOf(const Parameter& parameter, int rank) const {
  const ParameterUnit& unit = units_[parameter.unit];
  const int64_t begin = (unit.is_sharded ? rank * unit.share : 0) - parameter.offset;
  return {std::clamp<int64_t>(begin, 0, parameter.size()),
          std::clamp<int64_t>(begin + unit.share, 0, parameter.size())};
}

int64_t ParameterLayout::PlaceOf(const Parameter& parameter, int rank) const {
  const ParameterUnit& unit = units_[parameter.unit];
  const int64_t in_share = parameter.offset - (unit.is_sharded ? rank * unit.share : 0);
  return unit.start + std::clamp<int64_t>(in_share, 0, unit.share);
}

}  // namespace tessera
