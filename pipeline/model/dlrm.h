#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pipeline/model/interaction.h"
#include "pipeline/model/layer.h"
#include "pipeline/model/model.h"

namespace tessera {

struct DlrmShape {
  int64_t dense_features = 0;
  std::vector<int64_t> bottom;  // Ends with the embeddings' width.
  std::vector<int64_t> top;     // At least two, and ends with 1.
  // With cross layers, the interaction is a cross network of this rank; without, dot products.
  int64_t cross_layers = 0;
  int64_t cross_rank = 0;
};

struct DeepFmShape {
  int64_t dense_features = 0;
  int64_t hidden = 0;
  int64_t deep = 0;
};

struct DlrmParts {
  std::shared_ptr<const SparseArch> sparse_arch;
  LayerPtr dense_arch;
  std::shared_ptr<const InteractionModule> inter_arch;
  LayerPtr over_arch;
  // Without any, `dense_arch` has one input, which is always 0, and so gives a trained constant.
  bool has_dense_features = true;
};

// TorchRec's DLRM or DLRM_DCN, with the same modules and parameter names.
std::shared_ptr<const Architecture> NewDlrm(
    const std::shared_ptr<const PooledEmbeddings>& collection, const DlrmShape& shape);
// TorchRec's SimpleDeepFMNN likewise, up to its last sigmoid.
std::shared_ptr<const Architecture> NewDeepFm(
    const std::shared_ptr<const PooledEmbeddings>& collection, const DeepFmShape& shape);
// The same wiring of any parts. Throws ModuleError if their widths do not fit.
std::shared_ptr<const Architecture> NewDlrm(const DlrmParts& parts);

void RegisterDlrm(ModuleRegistry& registry);

}  // namespace tessera
