#include "tests/pipeline/model/bound_model.h"

#include <algorithm>
#include <random>

#include "pipeline/comm/communicator.h"

namespace tessera {
namespace {

Matrix Filled(Matrix matrix, std::mt19937_64& random) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::generate_n(matrix.data + row * matrix.stride, matrix.columns,
                    [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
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
      pooled_columns_(model_->leading_columns()) {
  for (const EmbeddingBagConfig& table : architecture.embeddings().tables()) {
    pooled_columns_ += table.dim * std::ssize(table.feature_names);
  }
  parameters_.Initialize(/*seed=*/5, *device_.NewStream(StreamRole::kCompute));
}

PassResult BoundModel::Run(uint64_t seed, int64_t rows) {
  std::mt19937_64 random(seed);
  const Activation dense(scope(), dense_columns_);
  const Activation pooled(scope(), pooled_columns_);
  const Activation pooled_gradient(scope(), pooled_columns_);
  const Activation logit_gradients(scope(), 1);
  Filled(dense.Rows(rows), random);
  Filled(pooled.Rows(rows), random);

  const float* logits = model_->Forward(dense.Rows(rows), pooled.Rows(rows), nullptr);
  PassResult result = {.logits = {logits, logits + rows}};
  model_->Backward(Filled(logit_gradients.Rows(rows), random), pooled_gradient.Rows(rows), nullptr);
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
