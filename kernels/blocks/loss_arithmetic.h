#pragma once

// The operations of loss_operations.h, in the form that team.h describes.

#include <cmath>
#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/blocks/loss_operations.h"
#include "kernels/blocks/team.h"

namespace tessera::teams {

inline TeamWork WorkOf(const HeadLosses& op) {
  return RowWork(op.outputs, 16);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const HeadLosses& op, const Team& team, int64_t sample) {
  const float* outputs = RowAt(op.outputs, sample);
  const float* labels = RowAt(op.labels, sample);
  float* gradients = RowAt(op.gradients, sample);
  const HeadTerm* heads = op.heads;
  const float weight = op.weights[sample];
  const float loss = team.Sum(op.outputs.columns, [=](int64_t head) {
    const float output = outputs[head];
    const float label = labels[head];
    const float share = heads[head].weight;
    if (heads[head].loss == HeadTerm::Loss::kLogistic) {
      gradients[head] = weight * share * (Sigmoid(output) - label);
      return share * LogisticLoss(output, label);
    }
    const float error = output - label;
    gradients[head] = weight * share * 2 * error;
    return share * error * error;
  });
  if (team.leads()) op.losses[sample] = weight * loss;
}

// It compares all pairs, which is little beside scoring them.
inline TeamWork WorkOf(const DistinctItems& op) {
  return {op.count, op.count, op.count};
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const DistinctItems& op, const Team& team, int64_t item) {
  const int64_t* keys = op.keys;
  const float* weights = op.weights;
  const int64_t key = keys[item];
  const float earlier = team.Sum(item, [=](int64_t other) {
    const float counts = weights[other] == 0 ? 0.0F : 1.0F;
    return keys[other] == key ? counts : 0.0F;
  });
  if (team.leads()) op.present[item] = weights[item] != 0 && earlier == 0 ? 1 : 0;
}

inline TeamWork WorkOf(const InBatchSoftmax& op) {
  return RowWork(op.scores, 8);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const InBatchSoftmax& op, const Team& team, int64_t sample) {
  const int64_t items = op.scores.columns;
  const float* scores = RowAt(op.scores, sample);
  const int64_t own = op.first_own + sample;
  const float own_score = scores[own];
  const float* present = op.present;
  const int64_t* keys = op.keys;
  const int64_t own_key = keys[own];
  // The score of a rival. All others get one that has no share in the softmax.
  const auto rival_score = [=](int64_t item) {
    const float score = scores[item];
    const float if_present = present[item] == 0 ? -INFINITY : score;
    return keys[item] == own_key ? -INFINITY : if_present;
  };

  if (op.ranks.data != nullptr) {
    // A NaN on either side counts against the sample: fmaxf turns its own into the lowest score.
    const float bar = fmaxf(own_score, -INFINITY);
    const float higher =
        team.Sum(items, [=](int64_t item) { return rival_score(item) <= bar ? 0.0F : 1.0F; });
    const float tied =
        team.Sum(items, [=](int64_t item) { return rival_score(item) == own_score ? 1.0F : 0.0F; });
    if (team.leads()) {
      RowAt(op.ranks, sample)[0] = higher;
      RowAt(op.ranks, sample)[1] = tied;
    }
  }
  if (op.losses == nullptr && op.gradients.data == nullptr) return;

  const float scale = op.scale;
  const float top = fmaxf(own_score, team.Max(items, rival_score));
  const auto share = [=](int64_t item) { return Team::Exp(scale * (rival_score(item) - top)); };
  const float own_logit = scale * (own_score - top);
  const float rivals = team.Sum(items, share);
  const float total = rivals + Team::Exp(own_logit);
  const float weight = op.weights == nullptr ? 1.0F : op.weights[sample];
  if (op.losses != nullptr && team.leads()) op.losses[sample] = weight * (logf(total) - own_logit);
  if (op.gradients.data == nullptr) return;

  float* gradients = RowAt(op.gradients, sample);
  const float factor = weight * scale / total;
  team.ForEach(items, [=](int64_t item) {
    const float rival_share = share(item);
    gradients[item] = factor * (item == own ? -rivals : rival_share);
  });
}

}  // namespace tessera::teams
