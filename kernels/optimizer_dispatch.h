#pragma once

#include <type_traits>

#include "kernels/optimizer.h"

namespace tessera {

// Calls `function` with `kind` as a compile-time constant.
template <typename Function>
auto WithOptimizer(OptimizerKind kind, const Function& function) {
  using enum OptimizerKind;
  switch (kind) {
    case kSgd:
      break;
    case kAdagrad:
      return function(std::integral_constant<OptimizerKind, kAdagrad>());
    case kRowwiseAdagrad:
      return function(std::integral_constant<OptimizerKind, kRowwiseAdagrad>());
    case kAdam:
      return function(std::integral_constant<OptimizerKind, kAdam>());
    case kPartialRowwiseAdam:
      return function(std::integral_constant<OptimizerKind, kPartialRowwiseAdam>());
    case kLamb:
      return function(std::integral_constant<OptimizerKind, kLamb>());
    case kPartialRowwiseLamb:
      return function(std::integral_constant<OptimizerKind, kPartialRowwiseLamb>());
  }
  return function(std::integral_constant<OptimizerKind, kSgd>());
}

}  // namespace tessera
