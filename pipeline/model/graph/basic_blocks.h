#pragma once

// The blocks that are made of the presets' layers, or only move values.

#include <cstdint>

#include "pipeline/model/block.h"
#include "pipeline/model/layer.h"

namespace tessera {

// `layer` on a vector or, with a `max_length`, at each position of a sequence. Its keys are those
// of the layer.
BlockPtr NewLayerBlock(const LayerPtr& layer, int64_t max_length = 0);
// DLRM's interaction of at least two vectors, which it takes side by side.
BlockPtr NewDotBlock(int64_t vectors, int64_t dim);
// Gives its one input, which the graph has joined.
BlockPtr NewConcatBlock(BlockShape shape);
BlockPtr NewAddBlock(BlockShape shape, int64_t inputs);

void RegisterLayerBlock(ModuleRegistry& registry);
void RegisterBasicBlocks(ModuleRegistry& registry);

}  // namespace tessera
