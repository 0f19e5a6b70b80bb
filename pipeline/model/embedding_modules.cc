#include "pipeline/model/embedding_modules.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace tessera {
namespace {

constexpr int64_t kMaxTableRows = int64_t{1} << 40;
constexpr int64_t kMaxTableDim = int64_t{1} << 16;
constexpr int64_t kMaxPositions = int64_t{1} << 16;
constexpr int64_t kMaxInt32 = (int64_t{1} << 31) - 1;
constexpr double kShortestHalfLife = 1e-30;
constexpr double kLongestHalfLife = 1e30;
constexpr std::array<std::string_view, 3> kDataTypes = {"FP32", "FP16", "BF16"};  // By Dtype.

class EmbeddingBag : public Module {
 public:
  explicit EmbeddingBag(const EmbeddingBagConfig& table)
      : Module("EmbeddingBag"), weight_{"weight", {table.rows, table.dim}, table.dtype} {}

  std::vector<ModuleTensor> tensors() const override { return {weight_}; }

 private:
  ModuleTensor weight_;
};

ModulePtr BagsOf(const std::vector<EmbeddingBagConfig>& tables) {
  std::vector<NamedModule> bags;
  bags.reserve(tables.size());
  for (const EmbeddingBagConfig& table : tables) {
    bags.push_back({table.name, std::make_shared<EmbeddingBag>(table)});
  }
  return std::make_shared<ModuleDict>(std::move(bags));
}

EmbeddingBagConfig TableOf(const ModuleConfig& config) {
  const std::string& data_type = config.Text("data_type");
  const auto known = std::ranges::find(kDataTypes, data_type);
  if (known == kDataTypes.end()) {
    throw ModuleError(fmt::format("the data_type {:?} is unknown", data_type));
  }
  EmbeddingBagConfig table = {.name = config.Text("name"),
                              .rows = config.Count("num_embeddings", 1, kMaxTableRows),
                              .dim = config.Count("embedding_dim", 1, kMaxTableDim),
                              .dtype = static_cast<Dtype>(known - kDataTypes.begin()),
                              .feature_names = config.Texts("feature_names")};
  for (const ModuleConfig& sequence : config.Configs("sequences")) {
    const std::string& feature = sequence.Text("feature");
    if (std::ranges::count(table.feature_names, feature) == 0) {
      throw ModuleError(fmt::format("the sequence {:?} is no feature of its table", feature));
    }
    table.max_lengths[feature] = sequence.Count("max_length", 1, kMaxInt32);
  }
  if (config.Has("admit_after")) {
    table.keyed = EmbeddingBagConfig::Keyed{
        static_cast<int32_t>(config.Count("admit_after", 1, kMaxInt32)), config.Flag("evict")};
  }
  return table;
}

ModuleConfig ConfigOf(const EmbeddingBagConfig& table) {
  std::vector<ModuleConfig> sequences;
  for (const auto& [feature, max_length] : table.max_lengths) {
    sequences.emplace_back().Set("feature", feature).SetCount("max_length", max_length);
  }
  ModuleConfig config;
  config.Set("name", table.name)
      .SetCount("num_embeddings", table.rows)
      .SetCount("embedding_dim", table.dim)
      .Set("data_type", std::string(kDataTypes[static_cast<size_t>(table.dtype)]))
      .Set("feature_names", table.feature_names)
      .Set("sequences", std::move(sequences));
  if (table.keyed) {
    config.SetCount("admit_after", table.keyed->admit_after).Set("evict", table.keyed->evict);
  }
  return config;
}

class EmbeddingBagCollection : public PooledEmbeddings {
 public:
  static constexpr std::string_view kType = "EmbeddingBagCollection";
  static constexpr bool kSerializesChildren = false;

  explicit EmbeddingBagCollection(std::vector<EmbeddingBagConfig> tables)
      : PooledEmbeddings(kType, {{"embedding_bags", BagsOf(tables)}}), tables_(std::move(tables)) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    std::vector<EmbeddingBagConfig> tables;
    for (const ModuleConfig& table : config.Configs("tables")) {
      tables.push_back(TableOf(table));
    }
    return std::make_shared<EmbeddingBagCollection>(std::move(tables));
  }

  ModuleConfig Save() const {
    std::vector<ModuleConfig> tables;
    tables.reserve(tables_.size());
    for (const EmbeddingBagConfig& table : tables_) {
      tables.push_back(ConfigOf(table));
    }
    return ModuleConfig().Set("tables", std::move(tables));
  }

  const std::vector<EmbeddingBagConfig>& tables() const override { return tables_; }
  std::vector<NamedModule> processors() const override { return {}; }

 private:
  std::vector<EmbeddingBagConfig> tables_;
};

// It wraps its collection, so a table's key does not depend on whether any feature is processed.
class FeatureProcessedCollection : public PooledEmbeddings {
 public:
  static constexpr std::string_view kType = "FeatureProcessedEmbeddingBagCollection";

  FeatureProcessedCollection(const std::shared_ptr<const EmbeddingBagCollection>& collection,
                             const std::shared_ptr<const ModuleDict>& processors)
      : PooledEmbeddings(kType, {{kCollection, collection}, {kProcessors, processors}}),
        collection_(*collection),
        processors_(*processors) {
    processors->All<FeatureProcessor>();  // Refuses any other type.
  }

  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return std::make_shared<FeatureProcessedCollection>(
        children.Get<EmbeddingBagCollection>(kCollection), children.Get<ModuleDict>(kProcessors));
  }

  bool Wraps(std::string_view child) const override { return child == kCollection; }
  const std::vector<EmbeddingBagConfig>& tables() const override { return collection_.tables(); }
  std::vector<NamedModule> processors() const override { return processors_.children(); }

 private:
  static constexpr const char* kCollection = "_embedding_bag_collection";
  static constexpr const char* kProcessors = "_feature_processors";

  const EmbeddingBagCollection& collection_;
  const ModuleDict& processors_;
};

}  // namespace

PositionWeightedModule::PositionWeightedModule(int64_t max_length)
    : FeatureProcessor(kType), max_length_(max_length) {}

ModulePtr PositionWeightedModule::Rebuild(const ModuleConfig& config,
                                          const ModuleChildren& /*children*/) {
  return std::make_shared<PositionWeightedModule>(
      config.Count("max_feature_length", 1, kMaxPositions));
}

ModuleConfig PositionWeightedModule::Save() const {
  return ModuleConfig().SetCount("max_feature_length", max_length_);
}

std::vector<ParameterSpec> PositionWeightedModule::parameters() const {
  return {{.name = "position_weight",
           .shape = {max_length_},
           .initializer = {Initializer::Kind::kConstant, 1},
           .stays_replicated = true}};
}

TimeDecayModule::TimeDecayModule(std::string ages, double half_life)
    : FeatureProcessor(kType), ages_(std::move(ages)), half_life_(half_life) {
  if (ages_.empty()) throw ModuleError("it names no column of ages");
}

ModulePtr TimeDecayModule::Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
  return std::make_shared<TimeDecayModule>(
      config.Text("ages"), config.Number("half_life", kShortestHalfLife, kLongestHalfLife));
}

ModuleConfig TimeDecayModule::Save() const {
  return ModuleConfig().Set("ages", ages_).Set("half_life", half_life_);
}

std::vector<ParameterSpec> TimeDecayModule::parameters() const {
  return {{.name = "log_rate",
           .shape = {1},
           .initializer = {Initializer::Kind::kConstant, std::log(std::numbers::ln2 / half_life_)},
           .stays_replicated = true}};
}

std::vector<EmbeddedFeature> PooledEmbeddings::features() const {
  std::vector<EmbeddedFeature> features;
  int64_t columns = 0;
  int sequences = 0;
  for (const EmbeddingBagConfig& table : tables()) {
    for (const std::string& name : table.feature_names) {
      EmbeddedFeature feature = {name, table.name, table.dim, 0, columns};
      if (const auto entry = table.max_lengths.find(name); entry != table.max_lengths.end()) {
        feature.max_length = entry->second;
        feature.sequence = sequences++;
      }
      columns += feature.columns();
      if (columns > kMaxInt32) throw ModuleError("a sample's embeddings are over 2^31 values");
      features.push_back(std::move(feature));
    }
  }
  return features;
}

SparseArch::SparseArch(const std::shared_ptr<const PooledEmbeddings>& collection)
    : Module(kType, {{"embedding_bag_collection", collection}}), collection_(*collection) {}

ModulePtr SparseArch::Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
  return std::make_shared<SparseArch>(children.Get<PooledEmbeddings>("embedding_bag_collection"));
}

std::shared_ptr<const PooledEmbeddings> NewPooledEmbeddings(std::vector<EmbeddingBagConfig> tables,
                                                            std::vector<NamedModule> processors) {
  auto collection = std::make_shared<const EmbeddingBagCollection>(std::move(tables));
  if (processors.empty()) return collection;
  return std::make_shared<FeatureProcessedCollection>(
      collection, std::make_shared<ModuleDict>(std::move(processors)));
}

void RegisterEmbeddingModules(ModuleRegistry& registry) {
  registry.Add<EmbeddingBagCollection>();
  registry.Add<FeatureProcessedCollection>();
  registry.Add<SparseArch>();
  registry.Add<PositionWeightedModule>();
  registry.Add<TimeDecayModule>();
}

}  // namespace tessera
