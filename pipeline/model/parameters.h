#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/optimizer.h"
#include "pipeline/device/buffer.h"

namespace tessera {

struct Initializer {
  enum class Kind { kUniform, kNormal, kConstant };

  Kind kind = Kind::kUniform;
  double scale = 0;  // The bound, the standard deviation, or the value.
};

struct Parameter {
  std::string name;  // Its key in TorchRec's state dict.
  std::vector<int64_t> shape;
  Initializer initializer;
  int64_t offset = 0;  // In the flat buffers.

  int64_t size() const;
};

// A model's dense parameters, their gradients and their optimizer state, each in one flat buffer,
// so that one all-reduce and one kernel serve them all.
class Parameters {
 public:
  explicit Parameters(Device& device);

  // Before Allocate. Returns the parameter's offset.
  int64_t Add(std::string name, std::vector<int64_t> shape, Initializer initializer);
  void Allocate(OptimizerKind optimizer, bool with_stash);

  // Draws the values as a function of seed, name and position, and waits until they are in place.
  void Initialize(uint64_t seed, Stream& stream);
  void Update(const OptimizerStep& step, StreamHandle stream);
  // For gradients that are applied a step late.
  void StashGradients(StreamHandle stream);
  void UpdateFromStash(const OptimizerStep& step, StreamHandle stream);

  const std::vector<Parameter>& list() const { return list_; }
  float* values(int64_t offset) const { return values_.data<float>() + offset; }
  float* gradients(int64_t offset) const { return gradients_.data<float>() + offset; }

  // A float after the gradients, which is summed over the ranks along with them.
  float* loss() const { return gradients(size_); }
  std::span<float> gradients_and_loss() const { return {gradients(0), loss() + 1}; }

 private:
  void UpdateFrom(const Buffer& gradients, const OptimizerStep& step, StreamHandle stream);

  Device& device_;
  std::vector<Parameter> list_;
  int64_t size_ = 0;
  StateWidths state_sizes_;
  Buffer values_;
  Buffer gradients_;
  Buffer stash_;
  Buffer first_state_;
  Buffer second_state_;
};

}  // namespace tessera
