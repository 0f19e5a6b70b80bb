#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/optimizer.h"
#include "pipeline/device/buffer.h"
#include "pipeline/model/parameter_layout.h"
#include "pipeline/model/unit_window.h"

namespace tessera {

// The elements of a flattened parameter that one rank holds, in its device's memory. The pointers
// are those of element `begin`, and are null where the optimizer or the pipeline has no such array.
struct ParameterSlice {
  int64_t begin = 0;
  int64_t end = 0;
  float* values = nullptr;
  float* first_state = nullptr;
  float* second_state = nullptr;
  float* stash = nullptr;
};

struct ParameterOptions {
  OptimizerKind optimizer = OptimizerKind::kSgd;
  bool with_stash = false;
  // The ranks that share the sharded units, over the device's memory.
  Communicator* group = nullptr;
};

// What one rank holds of a model's dense parameters, their gradients and their optimizer state,
// each in one flat buffer, so that one kernel updates them all.
class Parameters {
 public:
  Parameters(Device& device, ParameterLayout layout, const ParameterOptions& options = {});

  // Draws the values as a function of seed, name and position, and waits until they are in place.
  void Initialize(uint64_t seed, Stream& stream);
  // If the step clips by norm and any unit is sharded, every rank must make this call.
  void Update(const OptimizerStep& step, StreamHandle stream);
  // For gradients that are applied a step late.
  void StashGradients(StreamHandle stream);
  void UpdateFromStash(const OptimizerStep& step, StreamHandle stream);

  const ParameterLayout& layout() const { return layout_; }
  const std::vector<Parameter>& list() const { return layout_.list(); }
  // If not, every rank holds all of it.
  bool IsSharded(const Parameter& parameter) const;
  // The elements that `rank` of the world holds, perhaps none.
  std::pair<int64_t, int64_t> RangeOf(const Parameter& parameter, int rank) const;
  ParameterSlice SliceOf(const Parameter& parameter) const;
  // Laid out like the slice's values.
  float* GradientsOf(const Parameter& parameter) const;

  // A float after the gradients, which is summed over the ranks along with them.
  float* loss() const { return gradients_.data<float>() + layout_.held_size(); }
  // What is left to be summed over the ranks after a backward pass.
  std::span<float> replicated_gradients_and_loss() const;

  // For a model's passes, in which every rank asks for the same parameters in the same order. A
  // pointer is good until one of another layer is asked for.
  void BeginForward();
  const float* Read(const Parameter& parameter, StreamHandle stream);
  void BeginBackward(StreamHandle stream);
  // Each use adds to a shared parameter's gradient. Any other's is to be overwritten.
  float* Gradient(const Parameter& parameter, StreamHandle stream);
  void EndBackward(StreamHandle stream);

  // Room that all layers take turns with, for what would otherwise grow with the whole model.
  void ReserveScratch(size_t bytes);
  void* scratch() const { return scratch_.data(); }

 private:
  size_t held_bytes() const { return layout_.held_size() * sizeof(float); }
  float* PartOf(const Buffer& buffer, const Parameter& parameter) const;
  void UpdateFrom(const Buffer& gradients, const OptimizerStep& step, StreamHandle stream);
  // Of the whole model's gradients. The result stays in the device's memory.
  const float* SumOfSquares(const Buffer& gradients, StreamHandle stream);

  Device& device_;
  ParameterLayout layout_;
  Communicator* group_;
  int rank_;
  StateWidths state_sizes_;
  Buffer values_;
  Buffer gradients_;
  Buffer stash_;
  Buffer first_state_;
  Buffer second_state_;
  Buffer squares_;
  Buffer squares_workspace_;
  std::optional<UnitWindow> window_;  // If any unit is sharded.
  size_t scratch_bytes_ = 0;
  Buffer scratch_;
};

}  // namespace tessera
