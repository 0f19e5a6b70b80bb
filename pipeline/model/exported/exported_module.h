#pragma once

// A torch.nn.Module that tessera.exported.save has written, as an Architecture. Nothing here needs
// LibTorch until the model is bound.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/model/model.h"
#include "serializer/module_registry.h"

namespace tessera {

// `file` may hold anything. Throws ModuleError, with the cause and the remedy, if it is damaged,
// calls an operator that is not allowed, mixes samples, or does not fit the features and heads. The
// result keeps the file open for its initial weights; one that is rebuilt from a tree has none.
std::shared_ptr<const Architecture> NewExportedArchitecture(
    const std::string& file, const std::shared_ptr<const PooledEmbeddings>& embeddings,
    const std::vector<std::string>& dense_features, std::vector<ModelHead> heads);

// Equal for equal computations, whatever their weights. Empty for any other kind of model.
std::string_view ExportedProgramOf(const Architecture& model);

void RegisterExportedModules(ModuleRegistry& registry);

}  // namespace tessera
