#include "pipeline/model/graph/in_batch_loss.h"

#include "kernels/blocks/block_kernels.h"
#include "pipeline/comm/communicator.h"

namespace tessera {
namespace {

constexpr int64_t kFloatsInKey = sizeof(int64_t) / sizeof(float);

// For reading only. A key travels as two floats, which are copied and never computed with.
Matrix AsRows(const void* values, int64_t rows, int64_t columns) {
  return {static_cast<float*>(const_cast<void*>(values)), rows, columns, columns};
}

MatMul::Operand OperandOf(const Matrix& matrix, bool transposed = false) {
  return {matrix.data, matrix.stride, transposed};
}

}  // namespace

InBatchLoss::InBatchLoss(const Scope& scope, int64_t dim, double temperature)
    : device_(scope.device),
      world_(*scope.world),
      dim_(dim),
      scale_(static_cast<float>(1 / temperature)),
      max_rows_(scope.max_rows),
      slots_(world_.size() * max_rows_),
      first_own_(world_.rank() * max_rows_),
      items_(device_, slots_ * dim * sizeof(float)),
      item_gradients_(device_, slots_ * dim * sizeof(float)),
      keys_(device_, slots_ * sizeof(int64_t)),
      weights_(device_, slots_ * sizeof(float)),
      distinct_(device_, slots_ * sizeof(float)),
      products_(scope, slots_),
      query_weights_(scope, 1),
      ranks_(scope, 2, 2),
      loss_(scope) {}

SampleCost InBatchLoss::Cost(int64_t dim, int64_t global_batch_size) {
  SampleCost cost = SampleCost::OfProduct(dim, global_batch_size);
  cost.operands = 0;  // The products are in fp32 under any precision.
  return cost;
}

int64_t InBatchLoss::GatheredFloats(int64_t dim) {
  return 2 * dim + kFloatsInKey + 2;
}

Matrix InBatchLoss::SlotsOf(const Buffer& all, int64_t first, int64_t rows) const {
  return {all.data<float>() + first * dim_, rows, dim_, dim_};
}

void InBatchLoss::Gather(Matrix own, const Buffer& all, StreamHandle stream) {
  const int64_t width = own.columns;
  float* part = all.data<float>() + first_own_ * width;
  if (own.stride == width) {
    device_.Copy(own.data, part, own.rows * width * sizeof(float), stream);
  } else {
    device_.kernels().CopyMatrix(own, {part, own.rows, width, width}, /*accumulate=*/false, stream);
  }
  device_.Zero(part + own.rows * width, (max_rows_ - own.rows) * width * sizeof(float), stream);
  if (is_collective()) world_.AllGather(part, all.data<float>(), max_rows_ * width, stream);
}

Matrix InBatchLoss::Compare(const ModelBatch& batch, const TowerVectors& vectors,
                            StreamHandle stream) {
  const int64_t rows = batch.rows();
  Gather(vectors.items, items_, stream);
  Gather(AsRows(batch.item_keys, rows, kFloatsInKey), keys_, stream);
  Gather(AsRows(batch.loss_weights, rows, 1), weights_, stream);
  const Matrix products = products_.Rows(rows);
  if (rows == 0) return products;
  device_.Multiply({.left = OperandOf(vectors.queries),
                    .right = OperandOf(SlotsOf(items_, 0, slots_), /*transposed=*/true),
                    .depth = dim_,
                    .result = products},
                   stream);
  return products;
}

void InBatchLoss::Train(const ModelBatch& batch, const TowerVectors& vectors,
                        const TowerVectors& gradients, StreamHandle stream) {
  const Kernels& kernels = device_.kernels();
  const int64_t rows = batch.rows();
  const Matrix products = Compare(batch, vectors, stream);
  const Matrix query_weights = query_weights_.Rows(rows);
  kernels.blocks().Run(ScaleRows{.input = AsRows(batch.loss_weights, rows, 1),
                                 .factors = AsRows(batch.labels, rows, 1),
                                 .output = query_weights},
                       stream);
  kernels.blocks().Run(InBatchSoftmax{.scores = products,
                                      .scale = scale_,
                                      .first_own = first_own_,
                                      .present = weights_.data<float>(),
                                      .keys = keys_.data<int64_t>(),
                                      .weights = query_weights.data,
                                      .losses = loss_.losses(),
                                      .gradients = products},
                       stream);
  loss_.Total(rows, stream);

  const Matrix item_gradients = SlotsOf(item_gradients_, 0, slots_);
  if (rows == 0) {
    device_.Zero(item_gradients.data, slots_ * dim_ * sizeof(float), stream);
  } else {
    device_.Multiply({.left = OperandOf(products),
                      .right = OperandOf(SlotsOf(items_, 0, slots_)),
                      .depth = slots_,
                      .result = gradients.queries},
                     stream);
    device_.Multiply({.left = OperandOf(products, /*transposed=*/true),
                      .right = OperandOf(vectors.queries),
                      .depth = rows,
                      .result = item_gradients},
                     stream);
  }
  const Matrix own = SlotsOf(item_gradients_, first_own_, rows);
  if (is_collective())
    world_.ReduceScatter(item_gradients.data, own.data, max_rows_ * dim_, stream);
  kernels.CopyMatrix(own, gradients.items, /*accumulate=*/false, stream);
}

ModelScores InBatchLoss::Rank(const ModelBatch& batch, const TowerVectors& vectors,
                              StreamHandle stream) {
  const BlockKernels& kernels = device_.kernels().blocks();
  const Matrix products = Compare(batch, vectors, stream);
  const Matrix ranks = ranks_.Rows(batch.rows());
  kernels.Run(DistinctItems{.keys = keys_.data<int64_t>(),
                            .weights = weights_.data<float>(),
                            .count = slots_,
                            .present = distinct_.data<float>()},
              stream);
  kernels.Run(InBatchSoftmax{.scores = products,
                             .scale = scale_,
                             .first_own = first_own_,
                             .present = distinct_.data<float>(),
                             .keys = keys_.data<int64_t>(),
                             .losses = loss_.losses(),
                             .ranks = ranks},
              stream);
  return {.ranks = ranks.data, .losses = loss_.losses()};
}

}  // namespace tessera
