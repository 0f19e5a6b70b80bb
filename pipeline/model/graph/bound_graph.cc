#include "pipeline/model/graph/bound_graph.h"

#include <algorithm>
#include <utility>

namespace tessera {

BoundGraph::BoundGraph(const Scope& scope, ValueShapes shapes,
                       const std::vector<WiredBlock>& blocks)
    : device_(scope.device) {
  for (const WiredBlock& block : blocks) {
    std::vector<JoinedInput> inputs;
    bool with_input_gradients = false;
    for (const JoinedSources& sources : block.inputs) {
      inputs.emplace_back(scope, shapes, sources);
      with_input_gradients |= std::ranges::any_of(sources, ValueShapes::NeedsGradient);
    }
    const BlockShape& output = block.module->output();
    nodes_.push_back({std::move(inputs), block.module->Bind(scope, with_input_gradients),
                      ActivationFor(scope, output), output.is_sequence()});
    shapes.Add(block);
  }
}

void BoundGraph::Forward(const ModelBatch& batch, bool is_training, StreamHandle stream) {
  const BlockPass pass = {is_training, batch.step, batch.first_sample};
  values_.batch = batch;
  values_.outputs.clear();
  for (Node& node : nodes_) {
    inputs_.clear();
    const int32_t* lengths = nullptr;
    for (const JoinedInput& input : node.inputs) {
      inputs_.push_back(input.Gather(values_, stream));
      if (node.gives_sequence && lengths == nullptr) lengths = inputs_.back().lengths;
    }
    values_.outputs.push_back({.value = {node.block->Forward(inputs_, pass, stream), lengths},
                               .gradient = node.output_gradient.Rows(batch.rows())});
  }
}

void BoundGraph::Backward(Matrix pooled_gradient, StreamHandle stream) {
  const int64_t rows = values_.batch.rows();
  values_.pooled_gradient = pooled_gradient;
  device_.Zero(pooled_gradient.data, rows * pooled_gradient.stride * sizeof(float), stream);
  for (size_t index = nodes_.size(); index-- > 0;) {
    Node& node = nodes_[index];
    input_gradients_.clear();
    for (const JoinedInput& input : node.inputs) {
      input_gradients_.push_back(input.gradient(rows));
    }
    node.block->Backward(values_.outputs[index].gradient, input_gradients_, stream);
    for (const JoinedInput& input : node.inputs) {
      input.Scatter(values_, stream);
    }
  }
}

}  // namespace tessera
