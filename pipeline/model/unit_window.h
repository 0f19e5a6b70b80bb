#pragma once

#include <optional>
#include <vector>

#include "pipeline/device/buffer.h"
#include "pipeline/model/parameter_layout.h"

namespace tessera {

class Communicator;

// The one sharded unit whose weights a rank has whole, and the one whose gradients it has whole.
// Each gives way to the next unit that is asked for, with a collective on the caller's stream.
class UnitWindow {
 public:
  // `values` and `gradients` are all that this rank holds.
  UnitWindow(Device& device, Communicator& group, const ParameterLayout& layout, float* values,
             float* gradients);

  // The shares may have changed since they were gathered.
  void ForgetValues() { gathered_.reset(); }
  const float* Values(int unit, StreamHandle stream);

  // Zeros at first, and again whenever a pass comes back to the unit.
  float* Gradients(int unit, StreamHandle stream);
  // Ends a backward pass. Each rank then has its share of the gradients' sums.
  void FinishGradients(StreamHandle stream);

 private:
  void ScatterGradients(StreamHandle stream);

  Device& device_;
  Communicator& group_;
  std::vector<ParameterUnit> units_;
  float* held_values_;
  float* held_gradients_;
  Buffer values_;
  Buffer gradients_;
  std::optional<int> gathered_;
  std::optional<int> collecting_;
  std::vector<bool> is_scattered_;  // For each unit, in this pass.
};

}  // namespace tessera
