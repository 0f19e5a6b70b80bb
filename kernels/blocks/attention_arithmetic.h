#pragma once

// The operations of sequence_operations.h on pairs, in the form that team.h describes.

#include <cstdint>

#include "kernels/blocks/sequence_arithmetic.h"
#include "kernels/blocks/sequence_operations.h"
#include "kernels/blocks/team.h"

namespace tessera::teams {

// An item is one head of one query, or of one key.
struct HeadPlace {
  int64_t sample;
  int64_t head;
  int64_t position;
};

TESSERA_TEAM_CODE HeadPlace PlaceOf(int64_t item, int64_t heads, int64_t positions) {
  const int64_t sequence = item / positions;
  return {sequence / heads, sequence % heads, item % positions};
}

TESSERA_TEAM_CODE HeadPlace QueryOf(const AttentionPairs& pairs, int64_t item) {
  return PlaceOf(item, pairs.heads, pairs.queries.positions);
}

// A query is paired with this many keys, from the first on.
TESSERA_TEAM_CODE int64_t KeysOf(const AttentionPairs& pairs, const HeadPlace& query) {
  if (query.position >= LengthAt(pairs.queries, query.sample)) return 0;
  const int64_t keys = LengthAt(pairs.keys, query.sample);
  return pairs.causal && query.position < keys ? query.position + 1 : keys;
}

inline TeamWork QueryWork(const AttentionPairs& pairs, int64_t floats_per_key) {
  const int64_t keys = pairs.keys.positions;
  return {pairs.samples * pairs.heads * pairs.queries.positions, keys, keys * floats_per_key};
}

inline TeamWork WorkOf(const ScorePairs& op) {
  return QueryWork(op.pairs, op.pairs.width + 1);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const ScorePairs& op, const Team& team, int64_t item) {
  const HeadPlace place = QueryOf(op.pairs, item);
  const int64_t count = KeysOf(op.pairs, place);
  const int64_t part = place.head * op.pairs.width;
  const float* query = VectorAt(op.queries, place.sample, place.position) + part;
  const float* keys = VectorAt(op.keys, place.sample, 0) + part;
  const int64_t stride = op.keys.position_stride;
  const float scale = op.scale;
  float* scores = RowAt(op.scores, item);
  team.SumRows(
      count, op.pairs.width,
      [=](int64_t key, int64_t column) { return query[column] * keys[key * stride + column]; },
      [=](int64_t key, float dot) { scores[key] = scale * dot; });
  Clear(team, scores, count, op.pairs.keys.positions);
}

inline TeamWork WorkOf(const SoftmaxPairs& op) {
  return QueryWork(op.pairs, 8);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const SoftmaxPairs& op, const Team& team, int64_t item) {
  const int64_t count = KeysOf(op.pairs, QueryOf(op.pairs, item));
  const float* scores = RowAt(op.scores, item);
  float* weights = RowAt(op.weights, item);
  Clear(team, weights, count, op.pairs.keys.positions);
  if (count == 0) return;
  const float top = team.Max(count, [=](int64_t key) { return scores[key]; });
  team.ForEach(count, [=](int64_t key) { weights[key] = Team::Exp(scores[key] - top); });
  const float total = team.Sum(count, [=](int64_t key) { return weights[key]; });
  team.ForEach(count, [=](int64_t key) { weights[key] /= total; });
}

inline TeamWork WorkOf(const SoftmaxPairsBackward& op) {
  return QueryWork(op.pairs, 4);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const SoftmaxPairsBackward& op, const Team& team, int64_t item) {
  const int64_t count = KeysOf(op.pairs, QueryOf(op.pairs, item));
  const float* weights = RowAt(op.weights, item);
  float* gradients = RowAt(op.gradients, item);
  const float mean = Dot(team, count, weights, gradients);
  team.ForEach(count,
               [=](int64_t key) { gradients[key] = weights[key] * (gradients[key] - mean); });
  Clear(team, gradients, count, op.pairs.keys.positions);
}

inline TeamWork WorkOf(const MixPairs& op) {
  const AttentionPairs& pairs = op.pairs;
  const int64_t outputs = op.into_keys ? pairs.keys.positions : pairs.queries.positions;
  const int64_t terms = op.into_keys ? pairs.queries.positions : pairs.keys.positions;
  return {pairs.samples * pairs.heads * outputs, pairs.width, (terms + 1) * pairs.width};
}

// What an output of MixPairs is the sum of: `count` positions from `first` on.
struct MixedTerms {
  int64_t first;
  int64_t count;
  const float* weights;
  int64_t weight_stride;
};

TESSERA_TEAM_CODE MixedTerms TermsOf(const MixPairs& op, const HeadPlace& place) {
  const AttentionPairs& pairs = op.pairs;
  const int64_t first_row = (place.sample * pairs.heads + place.head) * pairs.queries.positions;
  if (!op.into_keys) {
    return {0, KeysOf(pairs, place), RowAt(op.weights, first_row + place.position), 1};
  }
  const int64_t first = pairs.causal ? place.position : 0;
  const int64_t end = LengthAt(pairs.queries, place.sample);
  if (first >= end) return {0, 0, nullptr, 0};
  const float* weights = RowAt(op.weights, first_row + first) + place.position;
  return {first, end - first, weights, op.weights.stride};
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const MixPairs& op, const Team& team, int64_t item) {
  const int64_t width = op.pairs.width;
  const SequenceExtent outputs = op.into_keys ? op.pairs.keys : op.pairs.queries;
  const HeadPlace place = PlaceOf(item, op.pairs.heads, outputs.positions);
  float* output = VectorAt(op.output, place.sample, place.position) + place.head * width;
  if (place.position >= LengthAt(outputs, place.sample)) {
    Clear(team, output, 0, width);
    return;
  }
  const MixedTerms terms = TermsOf(op, place);
  const float* values = VectorAt(op.values, place.sample, terms.first) + place.head * width;
  const int64_t stride = op.values.position_stride;
  const float scale = op.scale;
  const bool accumulate = op.accumulate;
  team.SumColumns(
      terms.count, width,
      [=](int64_t term, int64_t column) {
        return terms.weights[term * terms.weight_stride] * values[term * stride + column];
      },
      [=](int64_t column, float sum) {
        output[column] = accumulate ? output[column] + scale * sum : scale * sum;
      });
}

}  // namespace tessera::teams
