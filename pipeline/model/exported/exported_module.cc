#include "pipeline/model/exported/exported_module.h"

#include <fmt/format.h>

#include <span>
#include <stdexcept>
#include <utility>

#include "pipeline/model/exported/module_file.h"
#include "pipeline/model/exported/program_binder.h"
#include "pipeline/model/exported/program_fit.h"
#include "pipeline/model/exported/program_reader.h"
#include "pipeline/model/pointwise_model.h"

namespace tessera {
namespace {

ProgramBinder program_binder = nullptr;

// The multiplications in one element of a call's result, roughly.
int64_t DepthOf(const TracedCall& call, const TracedGraph& graph) {
  const bool multiplies = call.kind == OperatorKind::kProduct || call.kind == OperatorKind::kEinsum;
  if (!multiplies || call.operands.empty()) return 1;
  const TracedArgument& self = call.Argument("self");
  const bool has_self = self.kind == TracedArgument::Kind::kValue;
  const TracedValue& first = graph.values[has_self ? self.integer : call.operands.back()];
  return first.sizes.empty() ? 1 : first.sizes.back();
}

// The user's module. Its weights have their names in its state dict.
class TorchModule : public TrainedModule {
 public:
  static constexpr std::string_view kType = "TorchModule";

  explicit TorchModule(std::string text, std::shared_ptr<const ModuleFile> file = nullptr)
      : TrainedModule(kType),
        text_(std::move(text)),
        program_(std::make_shared<const TracedProgram>(ReadProgram(text_))),
        file_(std::move(file)) {
    if (file_ != nullptr) file_->RequireWeightsOf(*program_);
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return std::make_shared<TorchModule>(config.Text("program"));
  }

  ModuleConfig Save() const { return ModuleConfig().Set("program", text_); }

  const std::string& text() const { return text_; }
  const std::shared_ptr<const TracedProgram>& program() const { return program_; }

  std::vector<ParameterSpec> parameters() const override {
    std::vector<ParameterSpec> specs;
    for (const TracedWeight& weight : program_->weights) {
      ParameterSpec spec = {weight.name, weight.shape};
      spec.layer = static_cast<int>(specs.size());
      spec.is_trained = weight.is_trained;
      if (file_ != nullptr) {
        spec.initializer.read = [file = file_, name = weight.name](int64_t first,
                                                                   std::span<float> values) {
          file->Read(name, first, values);
        };
      }
      specs.push_back(std::move(spec));
    }
    return specs;
  }

 private:
  std::string text_;
  std::shared_ptr<const TracedProgram> program_;
  std::shared_ptr<const ModuleFile> file_;  // Null if it was rebuilt.
};

class ExportedArchitecture : public Architecture {
 public:
  static constexpr std::string_view kType = "Exported";

  ExportedArchitecture(std::shared_ptr<const SparseArch> sparse_arch,
                       std::shared_ptr<const TorchModule> module, std::vector<ModelHead> heads)
      : Architecture(kType, {{"sparse_arch", sparse_arch}, {"module", module}}),
        sparse_arch_(std::move(sparse_arch)),
        module_(std::move(module)),
        binding_{module_->program(),
                 MatchFeatures(*module_->program(), sparse_arch_->collection().features()),
                 std::move(heads)} {
    binding_.outputs = MatchHeads(*binding_.program, binding_.heads);
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    return std::make_shared<ExportedArchitecture>(children.Get<SparseArch>("sparse_arch"),
                                                  children.Get<TorchModule>("module"),
                                                  LoadHeads(config));
  }

  ModuleConfig Save() const {
    ModuleConfig config;
    SaveHeads(binding_.heads, config);
    return config;
  }

  const TorchModule& module() const { return *module_; }

  int64_t dense_features() const override { return binding_.program->dense_features; }
  const PooledEmbeddings& embeddings() const override { return sparse_arch_->collection(); }
  std::vector<ModelHead> heads() const override { return binding_.heads; }

  // As if autograd kept every result that is not a view.
  SampleCost cost(int64_t /*global_batch_size*/) const override {
    const TracedGraph& graph = binding_.program->training;
    SampleCost cost;
    for (const TracedCall& call : graph.calls) {
      if (call.kind == OperatorKind::kReshape || call.kind == OperatorKind::kExpand) continue;
      for (const std::optional<int>& index : call.results) {
        if (!index || !graph.values[*index].batch_axis) continue;
        cost += SampleCost::OfProduct(DepthOf(call, graph), graph.values[*index].Elements());
      }
    }
    cost.operands = 0;
    return cost;
  }

  std::unique_ptr<Model> Bind(const Scope& scope) const override {
    if (program_binder == nullptr) {
      throw std::logic_error(
          "this program is linked without LibTorch, and runs no exported module");
    }
    std::vector<const Parameter*> weights(binding_.program->weights.size());
    for (int index = 0; index < std::ssize(weights); ++index) {
      weights[index] = &scope.ParameterOf(*module_, index);
    }
    return program_binder(scope, binding_, std::move(weights));
  }

  // Nothing says which of a weight's columns belongs to which feature.
  void Label(const ColumnLabels& /*dense*/, const ColumnLabels& /*pooled*/,
             AxisLabels& /*axes*/) const override {}

 private:
  std::shared_ptr<const SparseArch> sparse_arch_;
  std::shared_ptr<const TorchModule> module_;
  ProgramBinding binding_;
};

}  // namespace

std::shared_ptr<const Architecture> NewExportedArchitecture(
    const std::string& file, const std::shared_ptr<const PooledEmbeddings>& embeddings,
    const std::vector<std::string>& dense_features, std::vector<ModelHead> heads) {
  try {
    const auto opened = std::make_shared<const ModuleFile>(file);
    const auto module = std::make_shared<const TorchModule>(opened->program_text(), opened);
    CheckDenseFeatures(*module->program(), dense_features);
    return std::make_shared<ExportedArchitecture>(std::make_shared<SparseArch>(embeddings), module,
                                                  std::move(heads));
  } catch (const ModuleError& error) {
    throw ModuleError(fmt::format("{}: {}", file, error.what()));
  }
}

std::string_view ExportedProgramOf(const Architecture& model) {
  const auto* exported = dynamic_cast<const ExportedArchitecture*>(&model);
  return exported == nullptr ? std::string_view() : exported->module().text();
}

void RegisterExportedModules(ModuleRegistry& registry) {
  registry.Add<ExportedArchitecture>();
  registry.Add<TorchModule>();
}

void SetProgramBinder(ProgramBinder binder) {
  program_binder = binder;
}

}  // namespace tessera
