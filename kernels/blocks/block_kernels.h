#pragma once

#include <variant>

#include "kernels/blocks/loss_operations.h"
#include "kernels/blocks/row_operations.h"
#include "kernels/blocks/sequence_operations.h"

namespace tessera {

using BlockOperation =
    std::variant<HeadLosses, DistinctItems, InBatchSoftmax, UnitRows, UnitRowsBackward, RowDots,
                 ScaleRows, NormalizeRows, NormalizeRowsBackward, DropValues, FieldPairs,
                 FieldPairsBackward, CopySequences, PoolPositions, PoolPositionsBackward,
                 MatchTarget, MatchTargetBackward, ScorePairs, SoftmaxPairs, SoftmaxPairsBackward,
                 MixPairs>;

// The arithmetic of a model's blocks and losses, apart from matrix products. Kernels::blocks() is
// the device's, and the promises of Kernels hold here too.
//
// No operation sums over samples: such sums are those of Kernels::AddBiasBackward. Results are
// overwritten, and overlap no other operand unless their operation says so.
// There may be no samples, but every other size is at least 1.
class BlockKernels {
 public:
  virtual ~BlockKernels() = default;

  virtual void Run(const BlockOperation& operation, StreamHandle stream) const = 0;
};

}  // namespace tessera
