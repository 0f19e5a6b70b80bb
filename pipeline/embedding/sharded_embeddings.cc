#include "pipeline/embedding/sharded_embeddings.h"

#include <vector>

namespace tessera {
namespace {

PooledLayout LargestLayout(const Route& route, int64_t max_batch_size) {
  PooledLayout layout(route);
  layout.Arrange(std::vector<int64_t>(route.tiling.world_size, max_batch_size));
  return layout;
}

Chunks Served(const PooledLayout& layout, float* buffer) {
  return {buffer + layout.served_offset(), layout.served_bytes()};
}

Chunks Returned(const PooledLayout& layout, float* buffer) {
  return {buffer + layout.returned_offset(), layout.returned_bytes()};
}

}  // namespace

ShardedEmbeddings::ShardedEmbeddings(Device& device, const Route& route, const LocalTables& tables,
                                     Communicator& group, int64_t max_batch_size)
    : kernels_(device.kernels()),
      route_(route),
      tables_(tables),
      group_(group),
      largest_(LargestLayout(route, max_batch_size)),
      pooled_(device, largest_.size() * sizeof(float)),
      gradients_(device, largest_.size() * sizeof(float)) {}

void ShardedEmbeddings::Forward(const RoutedBatch& batch, StreamHandle stream) {
  auto* pooled = pooled_.data<float>();
  kernels_.Pool(batch.lookup(), pooled, stream);
  group_.AllToAll(Served(batch.layout(), pooled), Returned(batch.layout(), pooled), stream);
  kernels_.SumBlocks(batch.gather().sums, batch.gather().sources, batch.size(), pooled, stream);
}

void ShardedEmbeddings::ReturnGradients(const RoutedBatch& batch, StreamHandle stream) {
  auto* gradients = gradients_.data<float>();
  kernels_.SumBlocks(batch.scatter().sums, batch.scatter().sources, batch.size(), gradients,
                     stream);
  group_.AllToAll(Returned(batch.layout(), gradients), Served(batch.layout(), gradients), stream);
}

void ShardedEmbeddings::Update(const RoutedBatch& batch, const OptimizerStep& step,
                               StreamHandle stream) {
  kernels_.UpdateRows(batch.lookup(), batch.workspace(), gradients_.data<float>(), step, stream);
  const std::span<float> replicated = tables_.replicated_gradients();
  if (replicated.empty()) return;
  group_.AllReduce(replicated.data(), std::ssize(replicated), stream);
  kernels_.UpdateReplicatedRows(tables_.tiles(), step, stream);
}

Matrix ShardedEmbeddings::MatrixIn(const Buffer& buffer, int64_t rows) const {
  return {buffer.data<float>(), rows, route_.pooled_columns, largest_.InMatrix(0).stride};
}

}  // namespace tessera
