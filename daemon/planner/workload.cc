#include "daemon/planner/workload.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "daemon/planner/pipelining.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

static_assert(static_cast<int>(Cut::kAuto) == v1::EmbeddingSpec::AUTO &&
              static_cast<int>(Cut::kDataParallel) == v1::EmbeddingSpec::DATA_PARALLEL);

// Without a sample, for a feature that is evidently a list.
constexpr double kAssumedListLength = 10;

OptimizerKind KindOf(const v1::OptimizerSpec& optimizer) {
  if (optimizer.has_adam()) return OptimizerKind::kAdam;
  if (optimizer.has_adagrad()) return OptimizerKind::kAdagrad;
  return optimizer.has_rowwise_adagrad() ? OptimizerKind::kRowwiseAdagrad : OptimizerKind::kSgd;
}

void AddProduct(double inputs, double outputs, DenseLoad& dense) {
  dense.activations += outputs;
  dense.operands += inputs + outputs;
  // A multiplication and an addition, in each of three products.
  dense.flops += 6 * inputs * outputs;
}

// One layer's, which join the last unit if that has room.
void AddParameters(double count, DenseLoad& dense) {
  dense.parameters += count;
  if (dense.units.empty() || dense.units.back() + count > dense.unit_size) dense.units.push_back(0);
  dense.units.back() += count;
}

void AddLayers(double inputs, const google::protobuf::RepeatedField<int32_t>& widths,
               DenseLoad& dense) {
  for (const int32_t width : widths) {
    AddProduct(inputs, width, dense);
    AddParameters((inputs + 1) * width, dense);
    dense.activations += inputs;
    inputs = width;
  }
}

DenseLoad DenseLoadOf(const v1::JobSpec& job, const JobSchema& schema) {
  DenseLoad dense = {.inputs = static_cast<double>(schema.dense.size()),
                     .is_bf16 = job.train().dense_precision() == v1::TrainSpec::BF16,
                     .is_sharded = job.parallel().dense() == v1::ParallelSpec::SHARDED};
  if (dense.is_sharded) dense.unit_size = job.parallel().dense_unit_size();
  const double features = std::ssize(schema.sparse);
  const double dim = schema.tables.front().dim;
  if (job.model().has_dlrm()) {
    const double pairs = features * (features + 1) / 2;
    AddLayers(dense.inputs, job.model().dlrm().bottom(), dense);
    dense.activations += 2 * dim + pairs;
    dense.flops += 6 * pairs * dim;
    AddLayers(dim + pairs, job.model().dlrm().top(), dense);
    return dense;
  }
  const v1::ModelSpec::DcnV2& dcn = job.model().dcn_v2();
  const double width = (features + 1) * dim;
  AddLayers(dense.inputs, dcn.bottom(), dense);
  for (int layer = 0; layer < dcn.cross_layers(); ++layer) {
    AddProduct(width, dcn.rank(), dense);
    AddProduct(dcn.rank(), width, dense);
    AddParameters((2.0 * dcn.rank() + 1) * width, dense);
    dense.activations += width;
  }
  AddLayers(width, dcn.top(), dense);
  return dense;
}

double AssumedBagLength(const v1::FeatureSpec& feature) {
  const bool is_list = !feature.separator().empty() || !feature.weights().empty() ||
                       TimingOf(feature) != v1::TIMING_AHEAD;
  return is_list ? kAssumedListLength : 1;
}

void AddFeature(const SparseFeatureSchema& feature, double bag_length, Workload& workload) {
  const v1::FeatureSpec& spec = feature.spec;
  const bool has_weights = !spec.weights().empty() || TimingOf(spec) != v1::TIMING_AHEAD;
  workload.sample_bytes += kIdBytes + bag_length * (kIdBytes + (has_weights ? kFloatBytes : 0));
  for (const v1::Transform& transform : spec.transforms()) {
    if (transform.has_top_k()) bag_length = std::min<double>(bag_length, transform.top_k().k());
  }
  TableLoad& table = workload.tables[feature.table];
  ++table.features;
  table.ids += bag_length;
  if (has_weights || spec.embedding().pooling() == v1::EmbeddingSpec::MEAN) {
    table.weighted_ids += bag_length;
  }
}

double StepsOf(const v1::TrainSpec& train, double rows) {
  double steps = std::numeric_limits<double>::infinity();
  if (train.epochs() > 0 && rows > 0) steps = train.epochs() * std::ceil(rows / train.batch_size());
  return train.max_steps() > 0 ? std::min<double>(steps, train.max_steps()) : steps;
}

}  // namespace

Workload WorkloadOf(const v1::JobSpec& job, const JobSchema& schema, const DataProfile& data) {
  const v1::ParallelSpec& parallel = job.parallel();
  const v1::OptimizerSpec& sparse = job.optimizer().sparse();
  Workload workload = {.dense = DenseLoadOf(job, schema),
                       .sparse_optimizer = KindOf(sparse),
                       .dense_optimizer = KindOf(job.optimizer().dense()),
                       .batch_size = job.train().batch_size(),
                       .steps = StepsOf(job.train(), data.train.rows),
                       .replicas = parallel.replicas(),
                       .sync_interval = parallel.sync_interval_batches(),
                       .is_pipelined = parallel.pipeline() != v1::ParallelSpec::BASE,
                       .is_semi_sync = parallel.pipeline() == v1::ParallelSpec::SEMI_SYNC,
                       .prepares_in_step = PreparesInStep(job, schema),
                       .stashes_gradients = parallel.stash_gradients(),
                       .scales_moments = sparse.adagrad().moment_scaling() ||
                                         sparse.rowwise_adagrad().moment_scaling(),
                       .evaluates = !job.data().eval().empty(),
                       .exports = job.export_().enabled(),
                       // A label and a weight go with the dense features.
                       .sample_bytes = kFloatBytes * (std::ssize(schema.dense) + 2),
                       .train_reader = data.train,
                       .eval_reader = data.eval};

  const bool is_sampled = data.sampled_rows > 0;
  for (size_t index = 0; index < schema.tables.size(); ++index) {
    const TableSchema& table = schema.tables[index];
    workload.tables.push_back(
        {.name = table.name,
         .rows = table.rows,
         .dim = table.dim,
         .weight_bytes = table.dtype == v1::EmbeddingSpec::FP32 ? kFloatBytes : kHalfBytes,
         .cut = static_cast<Cut>(table.sharding),
         .skew = is_sampled ? data.tables[index] : IdSkew()});
  }
  for (size_t index = 0; index < schema.sparse.size(); ++index) {
    const SparseFeatureSchema& feature = schema.sparse[index];
    AddFeature(feature, is_sampled ? data.bag_lengths[index] : AssumedBagLength(feature.spec),
               workload);
  }
  return workload;
}

}  // namespace tessera
