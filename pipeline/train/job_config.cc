#include "pipeline/train/job_config.h"

#include <cmath>
#include <stdexcept>

#include "proto/assignment.pb.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

Dtype DtypeOf(v1::EmbeddingSpec::Dtype dtype) {
  if (dtype == v1::EmbeddingSpec::FP16) return Dtype::kFp16;
  return dtype == v1::EmbeddingSpec::BF16 ? Dtype::kBf16 : Dtype::kFp32;
}

Pooling PoolingOf(const v1::FeatureSpec& feature) {
  if (feature.embedding().pooling() == v1::EmbeddingSpec::MEAN) return Pooling::kMean;
  return feature.weights().empty() ? Pooling::kSum : Pooling::kWeightedSum;
}

Tiling TilingOf(const JobSchema& schema, const v1::Plan& plan) {
  Tiling tiling = {.world_size = plan.world_size()};
  for (const TableSchema& table : schema.tables) {
    const v1::TablePlan& placed = plan.tables().at(std::ssize(tiling.tables));
    TiledTable& tiled = tiling.tables.emplace_back(table.name, table.rows, table.dim,
                                                   DtypeOf(table.dtype), placed.replicated());
    for (const v1::Tile& tile : placed.tiles()) {
      tiled.tiles.push_back(
          {tile.row_begin(), tile.row_end(), tile.column_begin(), tile.column_end(), tile.rank()});
    }
  }
  for (const SparseFeatureSchema& feature : schema.sparse) {
    tiling.features.push_back({feature.table, PoolingOf(feature.spec)});
  }
  return tiling;
}

DlrmShape ShapeOf(const JobSchema& schema, const v1::ModelSpec& model) {
  const auto with_layers = [&](const auto& preset) -> DlrmShape {
    return {.dense_features = std::ssize(schema.dense),
            .sparse_features = std::ssize(schema.sparse),
            .bottom = {preset.bottom().begin(), preset.bottom().end()},
            .top = {preset.top().begin(), preset.top().end()}};
  };
  if (model.has_dlrm()) return with_layers(model.dlrm());
  DlrmShape shape = with_layers(model.dcn_v2());
  shape.cross_layers = model.dcn_v2().cross_layers();
  shape.cross_rank = model.dcn_v2().rank();
  return shape;
}

OptimizerConfig OptimizerOf(const v1::OptimizerSpec& spec) {
  switch (spec.kind_case()) {
    case v1::OptimizerSpec::kSgd:
      return {OptimizerKind::kSgd, spec.sgd().lr()};
    case v1::OptimizerSpec::kAdagrad:
      return {OptimizerKind::kAdagrad, spec.adagrad().lr(), spec.adagrad().eps()};
    case v1::OptimizerSpec::kRowwiseAdagrad:
      return {OptimizerKind::kRowwiseAdagrad, spec.rowwise_adagrad().lr(),
              spec.rowwise_adagrad().eps()};
    case v1::OptimizerSpec::kAdam:
      return {OptimizerKind::kAdam, spec.adam().lr(), spec.adam().eps(), spec.adam().beta1(),
              spec.adam().beta2()};
    case v1::OptimizerSpec::KIND_NOT_SET:
      break;
  }
  throw std::logic_error("the job is not normalized: it names no optimizer");
}

}  // namespace

OptimizerStep OptimizerConfig::At(int64_t step) const {
  return {.kind = kind,
          .step = step,
          .lr = static_cast<float>(lr),
          .eps = static_cast<float>(eps),
          .beta1 = static_cast<float>(beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .mean_correction = static_cast<float>(1 / (1 - std::pow(beta1, step))),
          .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, step)))};
}

JobConfig ConfigOf(const v1::Assignment& assignment) {
  const v1::JobSpec& job = assignment.spec();
  const JobSchema schema = SchemaOf(job);
  const bool is_bf16 = job.train().dense_precision() == v1::TrainSpec::BF16;
  return {.rank = assignment.rank(),
          .seed = job.seed(),
          .tiling = TilingOf(schema, assignment.plan()),
          .model = ShapeOf(schema, job.model()),
          .operand_dtype = is_bf16 ? Dtype::kBf16 : Dtype::kFp32,
          .sparse_optimizer = OptimizerOf(job.optimizer().sparse()),
          .dense_optimizer = OptimizerOf(job.optimizer().dense()),
          .batch_size = job.train().batch_size(),
          .is_pipelined = job.parallel().pipeline() != v1::ParallelSpec::BASE};
}

}  // namespace tessera
