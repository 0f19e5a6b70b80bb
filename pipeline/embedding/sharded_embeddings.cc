#include "pipeline/embedding/sharded_embeddings.h"

#include <algorithm>

namespace tessera {
namespace {

size_t LargestBytes(std::span<const Route> routes, int64_t max_batch_size) {
  int64_t floats = 0;
  for (const Route& route : routes) {
    floats = std::max(floats, PooledLayout(route).LargestSize(max_batch_size));
  }
  return floats * sizeof(float);
}

Chunks Served(const PooledLayout& layout, float* buffer) {
  return {buffer + layout.served_offset(), layout.served_bytes()};
}

Chunks Returned(const PooledLayout& layout, float* buffer) {
  return {buffer + layout.returned_offset(), layout.returned_bytes()};
}

}  // namespace

ShardedEmbeddings::ShardedEmbeddings(Device& device, std::span<const Route> routes,
                                     int64_t max_batch_size, int copies)
    : kernels_(device.kernels()),
      columns_(routes.front().pooled_columns),
      stride_(PooledLayout(routes.front()).InMatrix(0).stride),
      gradients_(device) {
  const size_t bytes = LargestBytes(routes, max_batch_size);
  gradients_.Resize(bytes);
  while (std::ssize(pooled_) < copies) {
    pooled_.emplace_back(device, bytes);
  }
}

void ShardedEmbeddings::Forward(const RoutedBatch& batch, int copy, Communicator& group,
                                StreamHandle stream) {
  auto* pooled = pooled_[copy].data<float>();
  if (batch.processors().size > 0) {
    kernels_.ApplyProcessors(batch.lookup(), batch.processors(), stream);
  }
  kernels_.Pool(batch.lookup(), pooled, stream);
  group.AllToAll(Served(batch.layout(), pooled), Returned(batch.layout(), pooled), stream);
  kernels_.SumBlocks(batch.gather().sums, batch.gather().sources, batch.size(), pooled, stream);
  if (batch.sequences()) batch.sequences()->Expand(pooled, stream);
}

void ShardedEmbeddings::ReturnGradients(const RoutedBatch& batch, Communicator& group,
                                        StreamHandle stream) {
  auto* gradients = gradients_.data<float>();
  kernels_.SumBlocks(batch.scatter().sums, batch.scatter().sources, batch.size(), gradients,
                     stream);
  if (batch.sequences()) batch.sequences()->SumGradients(gradients, stream);
  group.AllToAll(Returned(batch.layout(), gradients), Served(batch.layout(), gradients), stream);
  if (batch.processors().size == 0) return;
  kernels_.ProcessorsBackward(batch.lookup(), batch.processors(), gradients,
                              batch.processor_workspace(), stream);
}

void ShardedEmbeddings::Update(const RoutedBatch& batch, OptimizerSteps steps,
                               StreamHandle stream) {
  kernels_.UpdateRows(batch.lookup(), batch.workspace(), gradients_.data<float>(), steps, stream);
}

}  // namespace tessera
