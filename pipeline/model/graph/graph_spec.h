#pragma once

// From a normalized job's `graph` or `two_tower` to its architecture. Both throw ModelSpecError.

#include <memory>
#include <string>
#include <vector>

#include "pipeline/model/model.h"

namespace tessera {

namespace v1 {
class ModelSpec;
}  // namespace v1

// `dense` has each dense feature's column.
std::shared_ptr<const Architecture> GraphOf(const v1::ModelSpec& model,
                                            const std::vector<std::string>& dense,
                                            const std::shared_ptr<const PooledEmbeddings>& tables,
                                            const std::vector<ModelHead>& heads);

std::shared_ptr<const Architecture> TwoTowerOf(
    const v1::ModelSpec& model, const std::vector<std::string>& dense,
    const std::shared_ptr<const PooledEmbeddings>& tables);

}  // namespace tessera
