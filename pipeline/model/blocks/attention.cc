#include "pipeline/model/blocks/attention.h"

#include <cmath>

namespace tessera {
namespace {

int64_t ScoreRows(const AttentionPairs& pairs) {
  return pairs.samples * pairs.heads * pairs.queries.positions;
}

// A multiplication and an addition for each float of each pair, in one pass forward and two back.
SampleCost ProductsOverPairs(int64_t pairs, int64_t width) {
  return {.flops = 6 * static_cast<double>(pairs) * static_cast<double>(width)};
}

}  // namespace

ScoreMixer::ScoreMixer(const Scope& scope, int64_t queries, int64_t keys, bool softmax)
    : kernels_(scope.device.kernels().blocks()),
      softmax_(softmax),
      weight_room_(scope.WithRowsTimes(queries), keys),
      score_gradient_(scope.WithRowsTimes(queries), keys) {}

Matrix ScoreMixer::RoomForScores(const AttentionPairs& pairs) const {
  return weight_room_.Rows(ScoreRows(pairs));
}

void ScoreMixer::Forward(const AttentionPairs& pairs, Matrix scores, PaddedVectors values,
                         PaddedVectors output, StreamHandle stream) {
  pairs_ = pairs;
  values_ = values;
  weights_ = softmax_ ? RoomForScores(pairs) : scores;
  if (softmax_) kernels_.Run(SoftmaxPairs{pairs, scores, weights_}, stream);
  kernels_.Run(MixPairs{.pairs = pairs, .weights = weights_, .values = values, .output = output},
               stream);
}

Matrix ScoreMixer::Backward(PaddedVectors output_gradient, PaddedVectors value_gradient,
                            StreamHandle stream) {
  kernels_.Run(MixPairs{.pairs = pairs_,
                        .into_keys = true,
                        .weights = weights_,
                        .values = output_gradient,
                        .output = value_gradient},
               stream);
  const Matrix gradient = score_gradient_.Rows(ScoreRows(pairs_));
  kernels_.Run(
      ScorePairs{.pairs = pairs_, .queries = output_gradient, .keys = values_, .scores = gradient},
      stream);
  if (softmax_) kernels_.Run(SoftmaxPairsBackward{pairs_, weights_, gradient}, stream);
  return gradient;
}

SampleCost ScoreMixer::CostOf(int64_t pairs, int64_t width) {
  return SampleCost::OfFloats(2 * pairs) + ProductsOverPairs(pairs, width);
}

DotAttention::DotAttention(const Scope& scope, int64_t queries, int64_t keys, bool softmax)
    : kernels_(scope.device.kernels().blocks()), mixer_(scope, queries, keys, softmax) {}

float DotAttention::scale() const {
  return static_cast<float>(1 / std::sqrt(static_cast<double>(pairs_.width)));
}

void DotAttention::Forward(const AttentionPairs& pairs, const Operands& inputs,
                           PaddedVectors output, StreamHandle stream) {
  pairs_ = pairs;
  inputs_ = inputs;
  const Matrix scores = mixer_.RoomForScores(pairs);
  kernels_.Run(ScorePairs{pairs, inputs.queries, inputs.keys, scale(), scores}, stream);
  mixer_.Forward(pairs, scores, inputs.values, output, stream);
}

void DotAttention::Backward(PaddedVectors output_gradient, const Operands& gradients,
                            StreamHandle stream) {
  const Matrix score_gradient = mixer_.Backward(output_gradient, gradients.values, stream);
  kernels_.Run(MixPairs{.pairs = pairs_,
                        .weights = score_gradient,
                        .values = inputs_.keys,
                        .scale = scale(),
                        .output = gradients.queries},
               stream);
  kernels_.Run(MixPairs{.pairs = pairs_,
                        .into_keys = true,
                        .weights = score_gradient,
                        .values = inputs_.queries,
                        .scale = scale(),
                        .output = gradients.keys,
                        .accumulate = gradients.keys.data == gradients.values.data},
               stream);
}

SampleCost DotAttention::CostOf(int64_t pairs, int64_t width) {
  return ScoreMixer::CostOf(pairs, width) + ProductsOverPairs(pairs, width);
}

}  // namespace tessera
