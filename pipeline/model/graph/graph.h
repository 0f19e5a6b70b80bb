#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pipeline/model/graph/wiring.h"
#include "pipeline/model/model.h"

namespace tessera {

struct GraphParts {
  std::shared_ptr<const SparseArch> sparse_arch;
  int64_t dense_features = 0;
  // Each comes after those that it reads, and is read by a later one or by a head.
  std::vector<WiredBlock> blocks;
  // For each head, the block that gives its one number.
  std::vector<WiredBlock> head_blocks;
  std::vector<ModelHead> heads;
};

// Its keys start with `blocks.NAME` and `heads.NAME`. Throws ModuleError if the parts do not fit.
std::shared_ptr<const Architecture> NewGraph(GraphParts parts);

void RegisterGraph(ModuleRegistry& registry);

}  // namespace tessera
