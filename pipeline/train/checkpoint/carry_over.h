#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/model/model_tree.h"

namespace tessera {

// How a dense parameter's elements follow their features from one model into another.
class CarryOver {
 public:
  // Nothing if the two differ in more than their features.
  static std::optional<CarryOver> Between(const LabelledParameter& saved,
                                          const LabelledParameter& now);

  bool is_identity() const;
  // How many of the new parameter's elements the saved one has.
  int64_t carried() const;

  // Fills `values`, the new parameter's elements from `first` on. Those of new features are zero,
  // so that the model starts out with the scores that it had.
  void Apply(std::span<const float> saved, int64_t first, std::span<float> values) const;

 private:
  static constexpr int64_t kNew = -1;

  std::vector<int64_t> saved_shape_;
  // For each axis and each new index, the saved index.
  std::vector<std::vector<int64_t>> sources_;
};

}  // namespace tessera
