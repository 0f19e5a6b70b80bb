#include "tests/pipeline/model/bound_model.h"

#include <algorithm>
#include <random>

namespace tessera {
namespace {

Matrix Filled(Matrix matrix, std::mt19937_64& random, float lowest = -1) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::generate_n(matrix.data + row * matrix.stride, matrix.columns,
                    [&] { return std::uniform_real_distribution<float>(lowest, 1)(random); });
  }
  return matrix;
}

std::vector<float> ValuesOf(Matrix matrix) {
  std::vector<float> values;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const float* first = matrix.data + row * matrix.stride;
    values.insert(values.end(), first, first + matrix.columns);
  }
  return values;
}

DenseSharding ShardingOf(const BindOptions& options) {
  return {options.group == nullptr ? 1 : options.group->size(), options.unit_size};
}

}  // namespace

BoundModel::BoundModel(const Architecture& architecture, const BindOptions& options)
    : parameters_(device_, ParameterLayout(architecture, ShardingOf(options)),
                  {.optimizer = OptimizerKind::kAdam, .group = options.group}),
      model_(architecture.Bind(scope(options.operand_dtype))),
      dense_columns_(architecture.dense_features()),
      heads_(std::ssize(architecture.heads())),
      pooled_columns_(model_->leading_columns()) {
  for (const EmbeddedFeature& feature : architecture.embeddings().features()) {
    pooled_columns_ += feature.columns();
    if (feature.max_length > 0) max_lengths_.push_back(feature.max_length);
  }
  parameters_.Initialize(/*seed=*/5, *device_.NewStream(StreamRole::kCompute));
}

PassResult BoundModel::Run(uint64_t seed, int64_t rows) {
  std::mt19937_64 random(seed);
  const Activation dense(scope(), dense_columns_);
  const Activation pooled(scope(), pooled_columns_);
  const Activation pooled_gradient(scope(), pooled_columns_);
  const Activation labels(scope(), heads_, heads_);
  const Activation weights(scope(), 1);
  std::vector<int32_t> lengths(max_lengths_.size() * kMaxRows);
  for (size_t index = 0; index < lengths.size(); ++index) {
    lengths[index] = static_cast<int32_t>(random() % (max_lengths_[index / kMaxRows] + 1));
  }
  const std::vector<int64_t> item_keys = {7, 8, 7, 9};
  const int64_t zero = 0;
  const ModelBatch batch = {.dense = Filled(dense.Rows(rows), random),
                            .pooled = Filled(pooled.Rows(rows), random),
                            .lengths = lengths.data(),
                            .step = &zero,
                            .first_sample = &zero,
                            .labels = Filled(labels.Rows(rows), random, 0).data,
                            .loss_weights = Filled(weights.Rows(rows), random, 0).data,
                            .item_keys = item_keys.data()};

  const float* logits = model_->Score(batch, nullptr).outputs;
  PassResult result = {.logits = {logits, logits + rows * heads_}};
  model_->Train(batch, pooled_gradient.Rows(rows), nullptr);
  result.loss = *parameters_.loss();
  const int64_t leading = model_->leading_columns();
  result.pooled_gradient =
      ValuesOf(ColumnsOf(pooled_gradient.Rows(rows), leading, pooled_columns_ - leading));
  for (const Parameter& parameter : parameters_.list()) {
    const ParameterSlice slice = parameters_.SliceOf(parameter);
    const float* first = parameters_.GradientsOf(parameter);
    result.gradients[parameter.name].assign(first, first + (slice.end - slice.begin));
  }
  return result;
}

NamedValues BoundModel::Values() const {
  NamedValues values;
  for (const Parameter& parameter : parameters_.list()) {
    const ParameterSlice slice = parameters_.SliceOf(parameter);
    values[parameter.name].assign(slice.values, slice.values + (slice.end - slice.begin));
  }
  return values;
}

}  // namespace tessera
