// The optimizers' defaults and limits.

#include <string>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using v1::OptimizerSpec;

// The updates run in single precision, where eps must not round to 0 nor a beta to 1.
constexpr double kLargest = 1e38;
constexpr double kSmallestEps = 1e-37;
constexpr double kLargestBeta = 0.9999999;

// The defaults that differ between FBGEMM, for tables, and PyTorch, for dense layers.
struct Defaults {
  double adagrad_eps;
  double adam_lr;
};
constexpr Defaults kSparseDefaults = {.adagrad_eps = 1e-8, .adam_lr = 0.01};
constexpr Defaults kDenseDefaults = {.adagrad_eps = 1e-10, .adam_lr = 0.001};
constexpr double kDefaultLr = 0.01;

template <typename Optimizer>
void NormalizeLr(Optimizer& optimizer, double fallback, const std::string& path) {
  if (!optimizer.has_lr()) optimizer.set_lr(fallback);
  CheckNumber(path + ".lr", optimizer.lr(), 0, kLargest);
}

template <typename Optimizer>
void NormalizeEps(Optimizer& optimizer, double fallback, const std::string& path) {
  if (!optimizer.has_eps()) optimizer.set_eps(fallback);
  CheckNumber(path + ".eps", optimizer.eps(), kSmallestEps, kLargest);
}

void NormalizeAdagrad(OptimizerSpec::Adagrad& adagrad, const Defaults& defaults,
                      const std::string& path) {
  NormalizeLr(adagrad, kDefaultLr, path);
  NormalizeEps(adagrad, defaults.adagrad_eps, path);
}

void NormalizeAdam(OptimizerSpec::Adam& adam, const Defaults& defaults, const std::string& path) {
  NormalizeLr(adam, defaults.adam_lr, path);
  NormalizeEps(adam, 1e-8, path);
  if (!adam.has_beta1()) adam.set_beta1(0.9);
  if (!adam.has_beta2()) adam.set_beta2(0.999);
  CheckNumber(path + ".beta1", adam.beta1(), 0, kLargestBeta);
  CheckNumber(path + ".beta2", adam.beta2(), 0, kLargestBeta);
}

void NormalizeOptimizer(OptimizerSpec& optimizer, const Defaults& defaults,
                        const std::string& path) {
  switch (optimizer.kind_case()) {
    case OptimizerSpec::kSgd:
      NormalizeLr(*optimizer.mutable_sgd(), kDefaultLr, path + ".sgd");
      break;
    case OptimizerSpec::kAdagrad:
      NormalizeAdagrad(*optimizer.mutable_adagrad(), defaults, path + ".adagrad");
      break;
    case OptimizerSpec::kRowwiseAdagrad:
      NormalizeAdagrad(*optimizer.mutable_rowwise_adagrad(), defaults, path + ".rowwise_adagrad");
      break;
    case OptimizerSpec::kAdam:
    case OptimizerSpec::KIND_NOT_SET:
      NormalizeAdam(*optimizer.mutable_adam(), defaults, path + ".adam");
      break;
  }
}

void NormalizeMomentScale(OptimizerSpec::Adagrad& adagrad, int replicas, const std::string& path) {
  if (adagrad.has_moment_scale() && !adagrad.moment_scaling()) {
    throw SpecError(path + ".moment_scale",
                    "it has no effect while moment_scaling is false. Set that to true, or leave "
                    "this out.");
  }
  if (!adagrad.moment_scaling()) return;
  if (!adagrad.has_moment_scale()) adagrad.set_moment_scale(replicas);
  if (adagrad.moment_scale() > 0) return;
  throw SpecError(path + ".moment_scale",
                  "the accumulator is divided by it. Give a number above 0, or leave it out for "
                  "parallel.replicas.");
}

}  // namespace

void NormalizeOptimizers(v1::OptimizersSpec& optimizers, int replicas) {
  const OptimizerSpec::Adagrad& dense = optimizers.dense().adagrad();
  if (dense.moment_scaling() || dense.has_moment_scale()) {
    throw SpecError(ChildPath("optimizer.dense.adagrad",
                              dense.has_moment_scale() ? "moment_scale" : "moment_scaling"),
                    "dense layers get the gradient of the whole batch, and need no scaling. Move "
                    "it to optimizer.sparse.");
  }
  if (optimizers.dense().has_rowwise_adagrad()) {
    throw SpecError("optimizer.dense.rowwise_adagrad",
                    "it is for embedding tables only. Use adagrad, adam or sgd.");
  }
  if (optimizers.sparse().kind_case() == OptimizerSpec::KIND_NOT_SET) {
    optimizers.mutable_sparse()->mutable_rowwise_adagrad();
  }
  NormalizeOptimizer(*optimizers.mutable_sparse(), kSparseDefaults, "optimizer.sparse");
  NormalizeOptimizer(*optimizers.mutable_dense(), kDenseDefaults, "optimizer.dense");
  OptimizerSpec& sparse = *optimizers.mutable_sparse();
  if (sparse.has_adagrad()) {
    NormalizeMomentScale(*sparse.mutable_adagrad(), replicas, "optimizer.sparse.adagrad");
  } else if (sparse.has_rowwise_adagrad()) {
    NormalizeMomentScale(*sparse.mutable_rowwise_adagrad(), replicas,
                         "optimizer.sparse.rowwise_adagrad");
  }
}

}  // namespace tessera
