#pragma once

// Where a tree's dense parameters lie. They are flattened into units, and every rank holds an equal
// share of each unit or else all of it. Nothing here needs a device.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "pipeline/model/trained_module.h"

namespace tessera {

struct DenseSharding {
  int ranks = 1;  // With one, nothing is sharded.
  // Consecutive layers share a unit up to this many parameters.
  int64_t unit_size = 0;
};

struct Parameter {
  std::string name;  // Its key in TorchRec's state dict. If it is shared, its first.
  std::vector<std::string> aliases;
  std::vector<int64_t> shape;
  Initializer initializer;
  bool is_trained = true;
  int unit = 0;
  int index = 0;       // Among its unit's parameters.
  int64_t offset = 0;  // In its unit.

  int64_t size() const;
  bool is_shared() const { return !aliases.empty(); }
};

struct ParameterUnit {
  bool is_sharded = false;
  int64_t size = 0;   // With padding.
  int64_t share = 0;  // How much of it each rank holds.
  int64_t start = 0;  // Of that share, among all that a rank holds.
};

class ParameterLayout {
 public:
  explicit ParameterLayout(const Module& root, const DenseSharding& sharding = {});

  // By unit, and then in the tree's order.
  const std::vector<Parameter>& list() const { return list_; }
  // The last, and only that, is not sharded. It may be empty.
  const std::vector<ParameterUnit>& units() const { return units_; }
  bool is_sharded() const { return units_.size() > 1; }
  // How many elements each rank holds.
  int64_t held_size() const { return units_.back().start + units_.back().share; }
  // How many of them come before the parameters that are not trained, which are the last.
  int64_t trained_size() const { return trained_size_; }
  // 0 if nothing is sharded.
  int64_t largest_sharded_unit() const;

  // By any of its names. Null if there is none.
  const Parameter* Find(const std::string& name) const;
  // The one with this index in the module's parameters().
  const Parameter& Of(const Module& module, int index) const;

  // The elements of the flattened parameter that `rank` holds, perhaps none.
  std::pair<int64_t, int64_t> RangeOf(const Parameter& parameter, int rank) const;
  // Where the first of them lies among all that it holds.
  int64_t PlaceOf(const Parameter& parameter, int rank) const;

 private:
  struct Entry;

  void AddShardedUnits(const std::vector<Entry>& entries, const DenseSharding& sharding);
  void OpenUnit(bool is_sharded);
  void Add(const Entry& entry);
  void CloseUnit(int ranks);

  std::vector<Parameter> list_;
  std::vector<ParameterUnit> units_;
  int64_t trained_size_ = 0;
  // Indices into `list_`.
  std::map<std::string, size_t> by_name_;
  std::map<std::pair<const Module*, int>, size_t> by_owner_;
};

}  // namespace tessera
