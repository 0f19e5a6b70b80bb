#include "pipeline/train/optimizers_of_job.h"

#include <cstddef>
#include <stdexcept>

namespace tessera {
namespace {

using v1::OptimizerSpec;

RateSchedule::Decay DecayOf(v1::LrSchedule::Decay decay) {
  switch (decay) {
    case v1::LrSchedule::LINEAR:
      return RateSchedule::Decay::kLinear;
    case v1::LrSchedule::COSINE:
      return RateSchedule::Decay::kCosine;
    case v1::LrSchedule::EXPONENTIAL:
      return RateSchedule::Decay::kExponential;
    case v1::LrSchedule::INVERSE_SQRT:
      return RateSchedule::Decay::kInverseSqrt;
    default:
      return RateSchedule::Decay::kNone;
  }
}

RateSchedule ScheduleOf(const v1::LrSchedule& spec) {
  RateSchedule schedule = {
      .warmup_steps = spec.warmup_steps(),
      .decay = DecayOf(spec.decay()),
      .decay_start = spec.has_decay_start() ? spec.decay_start() : spec.warmup_steps(),
      .final_factor = spec.final_factor()};
  if (spec.has_decay_end()) schedule.decay_end = spec.decay_end();
  return schedule;
}

template <typename Settings>
OptimizerConfig ConfigOf(OptimizerKind kind, const Settings& spec, const v1::LrSchedule& schedule) {
  OptimizerConfig config = {
      .kind = kind,
      .lr = spec.lr(),
      .schedule = ScheduleOf(spec.has_schedule() ? spec.schedule() : schedule)};
  if constexpr (requires { spec.eps(); }) config.eps = spec.eps();
  if constexpr (requires { spec.beta1(); }) {
    config.beta1 = spec.beta1();
    config.beta2 = spec.beta2();
  }
  if constexpr (requires { spec.moment_scaling(); }) {
    if (spec.moment_scaling()) config.moment_scale = spec.moment_scale();
  }
  if (spec.weight_decay_mode() == OptimizerSpec::L2) {
    config.l2 = spec.weight_decay();
  } else {
    config.decoupled_decay = spec.weight_decay();
  }
  if (spec.has_clip_value()) config.clip_value = spec.clip_value();
  if (spec.has_clip_norm()) config.clip_norm = spec.clip_norm();
  return config;
}

OptimizerConfig ConfigOf(const OptimizerSpec& spec, const v1::LrSchedule& schedule) {
  switch (spec.kind_case()) {
    case OptimizerSpec::kSgd:
      return ConfigOf(OptimizerKind::kSgd, spec.sgd(), schedule);
    case OptimizerSpec::kAdagrad:
      return ConfigOf(OptimizerKind::kAdagrad, spec.adagrad(), schedule);
    case OptimizerSpec::kRowwiseAdagrad:
      return ConfigOf(OptimizerKind::kRowwiseAdagrad, spec.rowwise_adagrad(), schedule);
    case OptimizerSpec::kAdam:
      return ConfigOf(OptimizerKind::kAdam, spec.adam(), schedule);
    case OptimizerSpec::kPartialRowwiseAdam:
      return ConfigOf(OptimizerKind::kPartialRowwiseAdam, spec.partial_rowwise_adam(), schedule);
    case OptimizerSpec::kLamb:
      return ConfigOf(OptimizerKind::kLamb, spec.lamb(), schedule);
    case OptimizerSpec::kPartialRowwiseLamb:
      return ConfigOf(OptimizerKind::kPartialRowwiseLamb, spec.partial_rowwise_lamb(), schedule);
    case OptimizerSpec::KIND_NOT_SET:
      break;
  }
  throw std::logic_error("the job is not normalized: it names no optimizer");
}

}  // namespace

JobOptimizers AssignOptimizers(const v1::OptimizersSpec& optimizers, const JobSchema& schema,
                               Tiling& tiling) {
  JobOptimizers all = {.dense = ConfigOf(optimizers.dense(), optimizers.schedule())};
  for (size_t table = 0; table < schema.tables.size(); ++table) {
    tiling.tables.at(table).optimizer =
        all.AddTable(ConfigOf(schema.tables[table].optimizer, optimizers.schedule()));
  }
  return all;
}

}  // namespace tessera
