// The optimizers' defaults and limits.

#include <string>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/optimizers_schedule.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using v1::OptimizerSpec;

// The updates run in single precision, where eps must not round to 0 nor a beta to 1.
constexpr double kLargest = 1e38;
constexpr double kSmallest = 1e-37;
constexpr double kLargestBeta = 0.9999999;
constexpr double kDefaultLr = 0.01;

// What an optimizer is for. Tables have FBGEMM's defaults, and dense layers PyTorch's.
struct Subject {
  bool is_dense = false;
  double adagrad_eps = 0;
  double adam_lr = 0;
  int replicas = 1;
};

constexpr Subject kDenseLayers = {.is_dense = true, .adagrad_eps = 1e-10, .adam_lr = 0.001};

template <typename Settings>
void NormalizeWeightDecay(Settings& settings, OptimizerSpec::WeightDecayMode fallback,
                          const std::string& path) {
  CheckNumber(path + ".weight_decay", settings.weight_decay(), 0, kLargest);
  const bool has_mode =
      settings.weight_decay_mode() != OptimizerSpec::WEIGHT_DECAY_MODE_UNSPECIFIED;
  if (settings.weight_decay() > 0 && !has_mode) settings.set_weight_decay_mode(fallback);
}

template <typename Settings>
void CheckClipping(const Settings& settings, const Subject& subject, const std::string& path) {
  if (settings.has_clip_value()) {
    CheckNumber(path + ".clip_value", settings.clip_value(), kSmallest, kLargest);
  }
  if (!settings.has_clip_norm()) return;
  if (!subject.is_dense) {
    throw SpecError(path + ".clip_norm",
                    "a table's row is updated as soon as its gradient is summed, before any norm "
                    "over all rows is known. Use clip_value, or move this to optimizer.dense.");
  }
  CheckNumber(path + ".clip_norm", settings.clip_norm(), kSmallest, kLargest);
}

// What every kind has.
template <typename Settings>
void NormalizeShared(Settings& settings, double lr, OptimizerSpec::WeightDecayMode mode,
                     const Subject& subject, const std::string& path) {
  if (!settings.has_lr()) settings.set_lr(lr);
  CheckNumber(path + ".lr", settings.lr(), 0, kLargest);
  NormalizeWeightDecay(settings, mode, path);
  CheckClipping(settings, subject, path);
  if (settings.has_schedule()) NormalizeSchedule(*settings.mutable_schedule(), path + ".schedule");
}

template <typename Settings>
void NormalizeEps(Settings& settings, double fallback, const std::string& path) {
  if (!settings.has_eps()) settings.set_eps(fallback);
  CheckNumber(path + ".eps", settings.eps(), kSmallest, kLargest);
}

void NormalizeMomentScale(OptimizerSpec::Adagrad& adagrad, const Subject& subject,
                          const std::string& path) {
  if (!adagrad.moment_scaling() && !adagrad.has_moment_scale()) return;
  if (subject.is_dense) {
    throw SpecError(ChildPath(path, adagrad.has_moment_scale() ? "moment_scale" : "moment_scaling"),
                    "dense layers get the gradient of the whole batch, and need no scaling. Move "
                    "it to optimizer.sparse.");
  }
  if (!adagrad.moment_scaling()) {
    throw SpecError(path + ".moment_scale",
                    "it has no effect while moment_scaling is false. Set that to true, or leave "
                    "this out.");
  }
  if (!adagrad.has_moment_scale()) adagrad.set_moment_scale(subject.replicas);
  if (adagrad.moment_scale() > 0) return;
  throw SpecError(path + ".moment_scale",
                  "the accumulator is divided by it. Give a number above 0, or leave it out for "
                  "parallel.replicas.");
}

void NormalizeAdagrad(OptimizerSpec::Adagrad& adagrad, const Subject& subject,
                      const std::string& path) {
  NormalizeShared(adagrad, kDefaultLr, OptimizerSpec::L2, subject, path);
  NormalizeEps(adagrad, subject.adagrad_eps, path);
  NormalizeMomentScale(adagrad, subject, path);
}

void NormalizeAdam(OptimizerSpec::Adam& adam, const Subject& subject, const std::string& path) {
  NormalizeShared(adam, subject.adam_lr, OptimizerSpec::DECOUPLED, subject, path);
  NormalizeEps(adam, 1e-8, path);
  if (!adam.has_beta1()) adam.set_beta1(0.9);
  if (!adam.has_beta2()) adam.set_beta2(0.999);
  CheckNumber(path + ".beta1", adam.beta1(), 0, kLargestBeta);
  CheckNumber(path + ".beta2", adam.beta2(), 0, kLargestBeta);
}

// It has a kind.
void NormalizeOptimizer(OptimizerSpec& optimizer, const Subject& subject,
                        const std::string& parent) {
  const std::string path = ChildPath(
      parent, OptimizerSpec::descriptor()->FindFieldByNumber(optimizer.kind_case())->name());
  const bool is_elementwise =
      optimizer.has_sgd() || optimizer.has_adagrad() || optimizer.has_adam();
  if (subject.is_dense && !is_elementwise) {
    throw SpecError(path, "it is for embedding tables only. Use adagrad, adam or sgd.");
  }
  switch (optimizer.kind_case()) {
    case OptimizerSpec::kSgd:
      return NormalizeShared(*optimizer.mutable_sgd(), kDefaultLr, OptimizerSpec::L2, subject,
                             path);
    case OptimizerSpec::kAdagrad:
      return NormalizeAdagrad(*optimizer.mutable_adagrad(), subject, path);
    case OptimizerSpec::kRowwiseAdagrad:
      return NormalizeAdagrad(*optimizer.mutable_rowwise_adagrad(), subject, path);
    case OptimizerSpec::kAdam:
      return NormalizeAdam(*optimizer.mutable_adam(), subject, path);
    case OptimizerSpec::kPartialRowwiseAdam:
      return NormalizeAdam(*optimizer.mutable_partial_rowwise_adam(), subject, path);
    case OptimizerSpec::kLamb:
      return NormalizeAdam(*optimizer.mutable_lamb(), subject, path);
    case OptimizerSpec::kPartialRowwiseLamb:
      return NormalizeAdam(*optimizer.mutable_partial_rowwise_lamb(), subject, path);
    case OptimizerSpec::KIND_NOT_SET:
      break;
  }
}

}  // namespace

void NormalizeTableOptimizer(OptimizerSpec& optimizer, int replicas, const std::string& path) {
  NormalizeOptimizer(optimizer, {.adagrad_eps = 1e-8, .adam_lr = 0.01, .replicas = replicas}, path);
}

void NormalizeOptimizers(v1::OptimizersSpec& optimizers, int replicas) {
  OptimizerSpec& sparse = *optimizers.mutable_sparse();
  OptimizerSpec& dense = *optimizers.mutable_dense();
  if (sparse.kind_case() == OptimizerSpec::KIND_NOT_SET) sparse.mutable_rowwise_adagrad();
  if (dense.kind_case() == OptimizerSpec::KIND_NOT_SET) dense.mutable_adam();
  NormalizeTableOptimizer(sparse, replicas, "optimizer.sparse");
  NormalizeOptimizer(dense, kDenseLayers, "optimizer.dense");
  if (optimizers.has_schedule()) {
    NormalizeSchedule(*optimizers.mutable_schedule(), "optimizer.schedule");
  }
}

}  // namespace tessera
