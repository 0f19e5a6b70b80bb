#pragma once

// All of a model but its weights, as one tree of modules. Nothing here needs a device.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/model/model.h"
#include "serializer/module_registry.h"

namespace tessera {

namespace v1 {
class JobSpec;
class ModuleTree;
}  // namespace v1

struct LabelledParameter {
  std::string name;
  std::vector<int64_t> shape;
  // For each axis. Empty where it does not depend on the features. Otherwise the widths add up to
  // the axis, and no label repeats. Equal labels mean the same input in any two models.
  std::vector<ColumnLabels> axes;
};

// The root. It wraps `model`, and has the `features` and `postproc` that make that one's inputs.
class ModelTree : public Module {
 public:
  static constexpr std::string_view kType = "ModelTree";

  // Throws ModuleError unless the features are those that the model takes.
  ModelTree(std::shared_ptr<const Architecture> model, std::shared_ptr<const ModuleDict> features,
            std::shared_ptr<const ModuleDict> postproc);
  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children);

  const std::shared_ptr<const Architecture>& architecture() const { return model_; }
  // A job of nothing but `features` and `postproc`, normalized, with every sharding `auto`.
  v1::JobSpec Inputs() const;
  // All but the tables, in the order of Parameters::list().
  std::vector<LabelledParameter> LabelledParameters() const;

  bool Wraps(std::string_view child) const override { return child == "model"; }

 private:
  std::shared_ptr<const Architecture> model_;
  std::shared_ptr<const ModuleDict> features_;
  std::shared_ptr<const ModuleDict> postproc_;
};

// Every type of module that a model may hold.
const ModuleRegistry& ModelRegistry();

// Expands a normalized job's `model`, `features` and `postproc`. It reads the file of an exported
// module. Throws ModuleError, which is a ModelSpecError where a field is at fault.
std::shared_ptr<const ModelTree> ModelTreeOf(const v1::JobSpec& job);

v1::ModuleTree SerializeModel(const ModelTree& model);
// `tree` may come from anywhere. Throws ModuleError, with the path of the module at fault.
std::shared_ptr<const ModelTree> RebuildModel(const v1::ModuleTree& tree);

}  // namespace tessera
