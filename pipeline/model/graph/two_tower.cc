#include "pipeline/model/graph/two_tower.h"

#include <fmt/format.h>

#include <optional>
#include <utility>
#include <vector>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/graph/bound_graph.h"
#include "pipeline/model/graph/in_batch_loss.h"

namespace tessera {
namespace {

constexpr int kQuery = 0;
constexpr int kItem = 1;

class BoundTwoTower : public Model {
 public:
  BoundTwoTower(const Scope& scope, const ValueShapes& features, const TwoTowerParts& parts)
      : kernels_(scope.device.kernels().blocks()),
        parameters_(scope.parameters),
        normalizes_(parts.normalizes),
        towers_(scope, features, {parts.query, parts.item}),
        unit_queries_(scope, normalizes_ ? parts.query.module->output().width : 0),
        unit_items_(scope, normalizes_ ? parts.item.module->output().width : 0),
        scores_(scope, 1) {
    if (scope.world == nullptr) return;
    loss_.emplace(scope, parts.item.module->output().width, parts.temperature);
  }

  bool is_replayable() const override {
    return !parameters_.layout().is_sharded() && !loss_.value().is_collective();
  }

  ModelScores Score(const ModelBatch& batch, StreamHandle stream) override {
    const TowerVectors vectors = Forward(batch, /*is_training=*/false, stream);
    const Matrix dots = scores_.Rows(batch.rows());
    kernels_.Run(RowDots{.left = vectors.queries, .right = vectors.items, .output = dots}, stream);
    ModelScores scores = loss_ ? loss_->Rank(batch, vectors, stream) : ModelScores();
    scores.outputs = dots.data;
    return scores;
  }

  void Train(const ModelBatch& batch, Matrix pooled_gradient, StreamHandle stream) override {
    const TowerVectors vectors = Forward(batch, /*is_training=*/true, stream);
    loss_.value().Train(batch, vectors,
                        {towers_.output_gradient(kQuery), towers_.output_gradient(kItem)}, stream);
    if (normalizes_) {
      for (const int tower : {kQuery, kItem}) {
        const Matrix gradient = towers_.output_gradient(tower);
        kernels_.Run(UnitRowsBackward{towers_.output(tower), gradient, gradient}, stream);
      }
    }
    parameters_.BeginBackward(stream);
    towers_.Backward(pooled_gradient, stream);
    parameters_.EndBackward(stream);
  }

 private:
  TowerVectors Forward(const ModelBatch& batch, bool is_training, StreamHandle stream) {
    parameters_.BeginForward();
    towers_.Forward(batch, is_training, stream);
    if (!normalizes_) return {towers_.output(kQuery), towers_.output(kItem)};
    const TowerVectors units = {unit_queries_.Rows(batch.rows()), unit_items_.Rows(batch.rows())};
    kernels_.Run(UnitRows{towers_.output(kQuery), units.queries}, stream);
    kernels_.Run(UnitRows{towers_.output(kItem), units.items}, stream);
    return units;
  }

  const BlockKernels& kernels_;
  Parameters& parameters_;
  bool normalizes_;
  BoundGraph towers_;
  Activation unit_queries_;
  Activation unit_items_;
  Activation scores_;
  std::optional<InBatchLoss> loss_;  // In a scope with a world.
};

class TwoTower : public Architecture {
 public:
  static constexpr std::string_view kType = "TwoTower";

  explicit TwoTower(TwoTowerParts parts)
      : Architecture(kType, {{"sparse_arch", parts.sparse_arch},
                             {parts.query.name, parts.query.module},
                             {parts.item.name, parts.item.module}}),
        parts_(std::move(parts)),
        features_(parts_.dense_features, parts_.sparse_arch->collection()) {
    ValueShapes(features_).Add(parts_.query);
    ValueShapes(features_).Add(parts_.item);
    features_.Of(parts_.item_id);
    const BlockShape& query = parts_.query.module->output();
    const BlockShape& item = parts_.item.module->output();
    if (query == item && !query.is_sequence()) return;
    throw ModuleError(
        fmt::format("the query tower gives {}, but the item tower {}. End both with "
                    "the same width.",
                    query.ToString(), item.ToString()));
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    const std::vector<NamedModule>& list = children.list();
    const std::vector<ModuleConfig> item_id = config.Configs("item_id");
    if (list.size() != 3 || item_id.size() != 1) {
      throw ModuleError("it needs two towers, and one item_id");
    }
    const std::vector<WiredBlock> towers = LoadWiring(config.Configs("wiring"), {list[1], list[2]});
    return NewTwoTower({children.Get<SparseArch>("sparse_arch"),
                        config.Count("dense_features", 0, kMaxDenseFeatures), towers[kQuery],
                        towers[kItem], LoadSources(item_id.front()),
                        config.Number("temperature", kLowestTemperature, kHighestTemperature),
                        config.Flag("normalize")});
  }

  ModuleConfig Save() const {
    return ModuleConfig()
        .SetCount("dense_features", parts_.dense_features)
        .Set("wiring", SaveWiring({parts_.query, parts_.item}))
        .Set("item_id", std::vector<ModuleConfig>(1, SaveSources(parts_.item_id)))
        .Set("temperature", parts_.temperature)
        .Set("normalize", parts_.normalizes);
  }

  int64_t dense_features() const override { return parts_.dense_features; }
  const PooledEmbeddings& embeddings() const override { return parts_.sparse_arch->collection(); }

  std::vector<ModelHead> heads() const override {
    return {ModelHead{.loss = ModelHead::Loss::kInBatchSoftmax}};
  }

  FeatureIndices item_features() const override {
    FeatureIndices features;
    for (const auto& [kind, index] : parts_.item_id) {
      (kind == ValueSource::Kind::kDense ? features.dense : features.sparse).push_back(index);
    }
    return features;
  }

  SampleCost cost(int64_t global_batch_size) const override {
    return parts_.query.cost() + parts_.item.cost() +
           SampleCost::OfFloats(parts_.normalizes ? 2 * dim() : 0) +
           InBatchLoss::Cost(dim(), global_batch_size);
  }

  int64_t gathered_floats() const override { return InBatchLoss::GatheredFloats(dim()); }

  std::unique_ptr<Model> Bind(const Scope& scope) const override {
    return std::make_unique<BoundTwoTower>(scope, features_, parts_);
  }

  void Label(const ColumnLabels& dense, const ColumnLabels& pooled,
             AxisLabels& axes) const override {
    LabelBlocks({parts_.query, parts_.item}, dense, pooled, axes);
  }

 private:
  int64_t dim() const { return parts_.item.module->output().width; }

  TwoTowerParts parts_;
  ValueShapes features_;
};

}  // namespace

std::shared_ptr<const Architecture> NewTwoTower(TwoTowerParts parts) {
  return std::make_shared<TwoTower>(std::move(parts));
}

void RegisterTwoTower(ModuleRegistry& registry) {
  registry.Add<TwoTower>();
}

}  // namespace tessera
