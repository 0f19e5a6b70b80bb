// A team is one thread, whose loops the compiler vectorizes for each instruction set.

#include "kernels/blocks/cpu/cpu_block_kernels.h"

#include <cstdint>
#include <variant>

#include "kernels/blocks/attention_arithmetic.h"
#include "kernels/blocks/block_kernels.h"
#include "kernels/blocks/cpu/vector_team.h"
#include "kernels/blocks/loss_arithmetic.h"
#include "kernels/blocks/row_arithmetic.h"
#include "kernels/blocks/sequence_arithmetic.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blocks/cpu/cpu_block_kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// The arithmetic only gets this instruction set by being inlined here.
template <typename Operation>
HWY_NOINLINE HWY_FLATTEN void ApplyEach(Operation operation, Range items) {
  for (int64_t item = items.begin; item < items.end; ++item) {
    teams::Apply(operation, VectorTeam(), item);
  }
}

void ApplyToItems(const BlockOperation& operation, Range items) {
  std::visit([&](const auto& chosen) { ApplyEach(chosen, items); }, operation);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {
namespace cpu {
namespace {

HWY_EXPORT(ApplyToItems);

class HostBlockKernels final : public BlockKernels {
 public:
  void Run(const BlockOperation& operation, StreamHandle /*stream*/) const override {
    const teams::TeamWork work =
        std::visit([](const auto& chosen) { return teams::WorkOf(chosen); }, operation);
    ParallelForRows(work.items, work.floats * kFloatBytes,
                    [&](Range items) { HWY_DYNAMIC_DISPATCH(ApplyToItems)(operation, items); });
  }
};

}  // namespace
}  // namespace cpu

const BlockKernels& CpuBlockKernels() {
  static const cpu::HostBlockKernels kKernels;
  return kKernels;
}

}  // namespace tessera
#endif
