#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "serializer/module.h"

namespace tessera {

struct Initializer {
  enum class Kind { kUniform, kNormal, kConstant };

  Kind kind = Kind::kUniform;
  double scale = 0;  // The bound, the standard deviation, or the value.
  // If set, it gives the flattened values from `first` on, and the rest is ignored.
  std::function<void(int64_t first, std::span<float> values)> read;
};

struct ParameterSpec {
  std::string name;  // From its module on.
  std::vector<int64_t> shape;
  Initializer initializer;
  // A module's parameters of one layer are used together, and so are gathered together.
  int layer = 0;
  // For one that is read outside the dense passes.
  bool stays_replicated = false;
  // If not, no optimizer touches it: it is a buffer, or frozen. It then stays replicated.
  bool is_trained = true;
};

// A module with dense parameters of its own.
class TrainedModule : public Module {
 public:
  // Layer by layer.
  virtual std::vector<ParameterSpec> parameters() const = 0;

  std::vector<ModuleTensor> tensors() const final {
    std::vector<ModuleTensor> tensors;
    for (ParameterSpec& parameter : parameters()) {
      tensors.push_back({std::move(parameter.name), std::move(parameter.shape)});
    }
    return tensors;
  }

 protected:
  using Module::Module;
};

}  // namespace tessera
