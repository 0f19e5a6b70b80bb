#include "pipeline/model/graph/joined_input.h"

#include <utility>

#include "kernels/blocks/block_kernels.h"

namespace tessera {
namespace {

using Kind = ValueSource::Kind;

// Of the sequences in `matrix`, whose vectors are `width` wide, the columns from `offset` on.
PaddedVectors VectorsOf(const Matrix& matrix, int64_t width, int64_t offset = 0) {
  return {matrix.data + offset, matrix.stride, width};
}

}  // namespace

Activation ActivationFor(const Scope& scope, const BlockShape& shape) {
  if (shape.is_sequence()) return {scope, shape.columns(), shape.columns()};
  return {scope, shape.columns()};
}

JoinedInput::JoinedInput(const Scope& scope, const ValueShapes& shapes,
                         const JoinedSources& sources)
    : kernels_(scope.device.kernels()),
      max_rows_(scope.max_rows),
      shape_(shapes.Of(sources)),
      runs_(RunsOf(shapes, sources)),
      joined_(ActivationFor(scope, is_view() ? BlockShape() : shape_)),
      gradient_(ActivationFor(scope, shape_)) {}

std::vector<JoinedInput::Run> JoinedInput::RunsOf(const ValueShapes& shapes,
                                                  const JoinedSources& sources) {
  std::vector<Run> runs;
  int64_t offset = 0;
  for (const ValueSource& source : sources) {
    Run run = {.source = source, .width = shapes.Of(source).width, .offset = offset};
    if (source.kind == Kind::kDense) run.first_column = source.index;
    if (source.kind == Kind::kSparse) {
      run.first_column = shapes.sparse_features()[source.index].first_column;
      run.sequence = shapes.sparse_features()[source.index].sequence;
    }
    offset += run.width;
    const bool may_continue = !runs.empty() && source.kind == runs.back().source.kind &&
                              source.kind != Kind::kBlock && run.sequence < 0;
    if (may_continue && run.first_column == runs.back().first_column + runs.back().width) {
      runs.back().width += run.width;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

BlockInput JoinedInput::ValueOf(const Run& run, const GraphValues& values) const {
  if (run.source.kind == Kind::kBlock) return values.outputs[run.source.index].value;
  const ModelBatch& batch = values.batch;
  const Matrix& features = run.source.kind == Kind::kDense ? batch.dense : batch.pooled;
  return {ColumnsOf(features, run.first_column, run.width * shape_.positions()),
          run.sequence < 0 ? nullptr : batch.lengths + run.sequence * max_rows_};
}

BlockInput JoinedInput::Gather(const GraphValues& values, StreamHandle stream) const {
  const BlockInput first = ValueOf(runs_.front(), values);
  if (is_view()) return first;
  const Matrix joined = joined_.Rows(values.batch.rows());
  for (const Run& run : runs_) {
    const BlockInput part = ValueOf(run, values);
    if (shape_.is_sequence()) {
      kernels_.blocks().Run(
          CopySequences{.batch = {joined.rows, {shape_.max_length, part.lengths}, run.width},
                        .source = VectorsOf(part.values, run.width),
                        .target = VectorsOf(joined, shape_.width, run.offset)},
          stream);
    } else {
      kernels_.CopyMatrix(part.values, ColumnsOf(joined, run.offset, run.width),
                          /*accumulate=*/false, stream);
    }
  }
  return {joined, first.lengths};
}

void JoinedInput::Scatter(GraphValues& values, StreamHandle stream) const {
  const Matrix joined = gradient(values.batch.rows());
  for (const Run& run : runs_) {
    if (!ValueShapes::NeedsGradient(run.source)) continue;
    Matrix target;
    bool accumulate = true;
    if (run.source.kind == Kind::kBlock) {
      GraphValues::Output& output = values.outputs[run.source.index];
      target = output.gradient;
      accumulate = std::exchange(output.has_gradient, true);
    } else {
      target = ColumnsOf(values.pooled_gradient, run.first_column, run.width * shape_.positions());
    }
    if (shape_.is_sequence()) {
      const int32_t* lengths = ValueOf(run, values).lengths;
      kernels_.blocks().Run(
          CopySequences{.batch = {joined.rows, {shape_.max_length, lengths}, run.width},
                        .source = VectorsOf(joined, shape_.width, run.offset),
                        .target = VectorsOf(target, run.width),
                        .accumulate = accumulate},
          stream);
    } else {
      kernels_.CopyMatrix(ColumnsOf(joined, run.offset, run.width), target, accumulate, stream);
    }
  }
}

}  // namespace tessera
