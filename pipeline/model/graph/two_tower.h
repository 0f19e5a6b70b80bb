#pragma once

#include <cstdint>
#include <memory>

#include "pipeline/model/graph/wiring.h"
#include "pipeline/model/model.h"

namespace tessera {

inline constexpr double kLowestTemperature = 1e-6;
inline constexpr double kHighestTemperature = 1e6;

struct TwoTowerParts {
  std::shared_ptr<const SparseArch> sparse_arch;
  int64_t dense_features = 0;
  // Both read only features, and give vectors of one width. Their names start their keys.
  WiredBlock query;
  WiredBlock item;
  JoinedSources item_id;
  double temperature = 1;
  bool normalizes = true;
};

// A sample's score is the dot product of its two vectors. Its loss is its label times the
// cross-entropy of picking its own item among those of the whole global batch. Throws ModuleError
// if the parts do not fit.
std::shared_ptr<const Architecture> NewTwoTower(TwoTowerParts parts);

void RegisterTwoTower(ModuleRegistry& registry);

}  // namespace tessera
