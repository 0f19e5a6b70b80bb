#pragma once

// The modules of a model's tables. They are never bound: the trainer places the tables and looks
// them up, and the tables' owners apply the feature processors.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/model/module_dict.h"
#include "pipeline/model/trained_module.h"

namespace tessera {

struct EmbeddingBagConfig {
  std::string name;
  int64_t rows = 0;
  int64_t dim = 0;
  Dtype dtype = Dtype::kFp32;
  std::vector<std::string> feature_names;
};

// One parameter, which decides the weights of a feature's ids.
class FeatureProcessor : public TrainedModule {
 protected:
  using TrainedModule::TrainedModule;
};

class PositionWeightedModule : public FeatureProcessor {
 public:
  static constexpr std::string_view kType = "PositionWeightedModule";

  explicit PositionWeightedModule(int64_t max_length);
  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children);
  ModuleConfig Save() const;

  int64_t max_length() const { return max_length_; }
  std::vector<ParameterSpec> parameters() const override;

 private:
  int64_t max_length_;
};

class TimeDecayModule : public FeatureProcessor {
 public:
  static constexpr std::string_view kType = "TimeDecayModule";

  TimeDecayModule(std::string ages, double half_life);
  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children);
  ModuleConfig Save() const;

  const std::string& ages() const { return ages_; }
  double half_life() const { return half_life_; }
  std::vector<ParameterSpec> parameters() const override;

 private:
  std::string ages_;
  double half_life_;
};

// Pools a vector for each feature: by table, and then in the order of its `feature_names`.
class PooledEmbeddings : public Module {
 public:
  virtual const std::vector<EmbeddingBagConfig>& tables() const = 0;
  // FeatureProcessors, under their features' names.
  virtual std::vector<NamedModule> processors() const = 0;

 protected:
  using Module::Module;
};

// An EmbeddingBagCollection, or with processors a FeatureProcessedEmbeddingBagCollection around it.
std::shared_ptr<const PooledEmbeddings> NewPooledEmbeddings(std::vector<EmbeddingBagConfig> tables,
                                                            std::vector<NamedModule> processors);

void RegisterEmbeddingModules(ModuleRegistry& registry);

}  // namespace tessera
