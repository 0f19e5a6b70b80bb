#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <vector>

#include "pipeline/model/exported/traced_program.h"
#include "pipeline/model/model.h"

namespace tessera {

struct TorchPass {
  const Scope& scope;
  const ModelBatch& batch;
  c10::Device device;
  StreamHandle stream = nullptr;
  bool is_training = false;
};

c10::ScalarType ScalarTypeOf(ElementType type);

// Makes the graph's calls through LibTorch's dispatcher, and so under autograd. For a batch without
// rows `inputs` hold one sample, which global sums leave out. Returns the graph's values, of which
// its outputs and updates are defined.
std::vector<at::Tensor> RunTracedGraph(const TracedGraph& graph, const TorchPass& pass,
                                       std::vector<at::Tensor> inputs);

// Throws it again with its place, and without its backtrace.
[[noreturn]] void ThrowTorchError(const c10::Error& error, std::string_view place);

}  // namespace tessera
