#include "pipeline/train/optimizer_config.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>

namespace tessera {

double RateSchedule::FactorAt(int64_t step, int64_t last_step) const {
  if (step <= warmup_steps) return static_cast<double>(step) / static_cast<double>(warmup_steps);
  if (decay == Decay::kNone || step <= decay_start) return 1;
  if (decay == Decay::kInverseSqrt) {
    const auto start = static_cast<double>(std::max<int64_t>(decay_start, 1));
    return std::max(final_factor, std::sqrt(start / static_cast<double>(step)));
  }
  const int64_t end = decay_end.value_or(last_step);
  if (step > end) return final_factor;
  // The steps before this one count, as in PyTorch, so that the last step still moves.
  const double done =
      static_cast<double>(step - 1 - decay_start) / static_cast<double>(end - decay_start);
  if (decay == Decay::kExponential) return std::pow(final_factor, done);
  const double left =
      decay == Decay::kCosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return final_factor + (1 - final_factor) * left;
}

OptimizerStep OptimizerConfig::At(const UpdateTime& time) const {
  const double rate = lr * schedule.FactorAt(time.step, time.last_step);
  return {.kind = kind,
          .step = time.update,
          .lr = static_cast<float>(rate),
          .eps = static_cast<float>(eps),
          .beta1 = static_cast<float>(beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .mean_correction = static_cast<float>(1 / (1 - std::pow(beta1, time.update))),
          .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, time.update))),
          .clip_norm = static_cast<float>(clip_norm),
          .clip_value = static_cast<float>(clip_value),
          .l2 = static_cast<float>(l2),
          .decay = static_cast<float>(IsLamb(kind) ? decoupled_decay : rate * decoupled_decay)};
}

OptimizerStep OptimizerConfig::ShardedAt(const UpdateTime& time, int replicas) const {
  // lr / (sqrt(s / c) + eps) is lr sqrt(c) / (sqrt(s) + eps sqrt(c)). The decay keeps its rate.
  const double root = std::sqrt(moment_scale);
  OptimizerConfig scaled = *this;
  scaled.lr *= root;
  scaled.eps *= root;
  scaled.decoupled_decay /= root;
  OptimizerStep constants = scaled.At(time);
  constants.gradient_scale = static_cast<float>(replicas);
  return constants;
}

TableOptimizer JobOptimizers::AddTable(const OptimizerConfig& config) {
  const auto index = std::ranges::find(tables, config) - tables.begin();
  if (index == std::ssize(tables)) tables.push_back(config);
  return {config.kind, static_cast<int32_t>(index)};
}

std::vector<OptimizerStep> JobOptimizers::ReplicatedAt(const UpdateTime& time) const {
  std::vector<OptimizerStep> steps(tables.size());
  std::ranges::transform(tables, steps.begin(), [&](const auto& table) { return table.At(time); });
  return steps;
}

std::vector<OptimizerStep> JobOptimizers::ShardedAt(const UpdateTime& time, int replicas) const {
  std::vector<OptimizerStep> steps(tables.size());
  std::ranges::transform(tables, steps.begin(),
                         [&](const auto& table) { return table.ShardedAt(time, replicas); });
  return steps;
}

}  // namespace tessera
