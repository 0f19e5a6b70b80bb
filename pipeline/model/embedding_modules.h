#pragma once

// The modules of a model's tables. They are never bound: the trainer places the tables and looks
// them up, and the tables' owners apply the feature processors.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/model/module_dict.h"
#include "pipeline/model/trained_module.h"

namespace tessera {

struct EmbeddingBagConfig {
  struct Keyed {
    int32_t admit_after = 1;
    bool evict = true;
  };

  std::string name;
  int64_t rows = 0;
  int64_t dim = 0;
  Dtype dtype = Dtype::kFp32;
  std::vector<std::string> feature_names;
  // Of those features that are sequences.
  std::map<std::string, int64_t> max_lengths;
  std::optional<Keyed> keyed;
};

// A sparse feature's place in the pooled matrix.
struct EmbeddedFeature {
  std::string name;
  std::string table;
  int64_t dim = 0;
  int64_t max_length = 0;  // Above 0 it is a sequence.
  int64_t first_column = 0;
  int sequence = -1;  // Its place among the sequences.

  int64_t columns() const { return dim * std::max<int64_t>(max_length, 1); }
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
  // In the order of their columns, which is that of JobSchema::sparse.
  std::vector<EmbeddedFeature> features() const;

 protected:
  using Module::Module;
};

// Holds the tables under TorchRec's keys, as a model's child `sparse_arch`.
class SparseArch : public Module {
 public:
  static constexpr std::string_view kType = "SparseArch";

  explicit SparseArch(const std::shared_ptr<const PooledEmbeddings>& collection);
  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children);

  const PooledEmbeddings& collection() const { return collection_; }

 private:
  const PooledEmbeddings& collection_;
};

// An EmbeddingBagCollection, or with processors a FeatureProcessedEmbeddingBagCollection around it.
std::shared_ptr<const PooledEmbeddings> NewPooledEmbeddings(std::vector<EmbeddingBagConfig> tables,
                                                            std::vector<NamedModule> processors);

void RegisterEmbeddingModules(ModuleRegistry& registry);

}  // namespace tessera
