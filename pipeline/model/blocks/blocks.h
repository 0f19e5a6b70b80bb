#pragma once

// The blocks of a graph that have kernels of their own. Where PyTorch has the module, they have its
// parameters' names and initial weights. All throw ModuleError if they are given what does not fit.

#include <cstdint>
#include <span>
#include <string>

#include "kernels/blocks/sequence_operations.h"
#include "pipeline/model/block.h"
#include "serializer/module_registry.h"

namespace tessera {

// torch.nn.LayerNorm, of a vector or at each position of a sequence.
BlockPtr NewLayerNorm(BlockShape input, double epsilon);

// What it drops is a function of the seed, `name`, the step and the sample's place in the global
// batch. Outside training it does nothing.
BlockPtr NewDropout(BlockShape input, double rate, std::string name);

// Its input is `fields` vectors of `width`, side by side. It gives the sum of all pairs' dot
// products, or of their elementwise products.
BlockPtr NewFactorizationMachine(int64_t fields, int64_t width, bool elementwise);

BlockPtr NewSequencePool(BlockShape sequence, PositionPooling pooling);

// A weighted sum of the sequence's vectors. They are scored against the target by an MLP with these
// hidden widths, as in DIN, or without any by scaled dot products.
BlockPtr NewTargetAttention(BlockShape target, BlockShape sequence, std::span<const int64_t> widths,
                            bool softmax);

struct SelfAttentionOptions {
  int64_t heads = 1;
  bool causal = false;
  bool positions = false;  // Adds a trained vector to each position of the input.
  bool residual = false;   // Adds that input to the result.
};

// torch.nn.MultiheadAttention of a sequence with itself.
BlockPtr NewSelfAttention(BlockShape sequence, const SelfAttentionOptions& options);

// The softmax of a linear layer over the first input weighs the other inputs.
BlockPtr NewGate(std::span<const BlockShape> inputs);

// A gate with experts of its own: MLPs of these widths over its one input.
BlockPtr NewMixtureOfExperts(BlockShape input, int64_t experts, std::span<const int64_t> widths);

void RegisterBlockModules(ModuleRegistry& registry);

}  // namespace tessera
