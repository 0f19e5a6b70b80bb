#include "pipeline/model/graph/graph.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "pipeline/model/graph/bound_graph.h"
#include "pipeline/model/pointwise_model.h"

namespace tessera {
namespace {

class BoundGraphModel : public PointwiseModel {
 public:
  // The last of `blocks` are those of the heads.
  BoundGraphModel(const Scope& scope, const ValueShapes& features,
                  const std::vector<WiredBlock>& blocks, const std::vector<ModelHead>& heads)
      : PointwiseModel(scope, heads),
        kernels_(scope.device.kernels()),
        graph_(scope, features, blocks),
        first_head_(static_cast<int>(blocks.size() - heads.size())),
        outputs_(scope, std::ssize(heads), std::ssize(heads)) {}

 private:
  const float* Forward(const ModelBatch& batch, bool is_training, StreamHandle stream) override {
    graph_.Forward(batch, is_training, stream);
    const Matrix outputs = outputs_.Rows(batch.rows());
    for (int head = 0; head < outputs.columns; ++head) {
      kernels_.CopyMatrix(graph_.output(first_head_ + head), ColumnsOf(outputs, head, 1),
                          /*accumulate=*/false, stream);
    }
    return outputs.data;
  }

  void Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) override {
    for (int head = 0; head < output_gradient.columns; ++head) {
      kernels_.CopyMatrix(ColumnsOf(output_gradient, head, 1),
                          graph_.output_gradient(first_head_ + head), /*accumulate=*/false, stream);
    }
    graph_.Backward(pooled_gradient, stream);
  }

  const Kernels& kernels_;
  BoundGraph graph_;
  int first_head_;
  Activation outputs_;
};

ModulePtr DictOf(const std::vector<WiredBlock>& blocks) {
  std::vector<NamedModule> modules;
  modules.reserve(blocks.size());
  for (const WiredBlock& block : blocks) {
    modules.push_back({block.name, block.module});
  }
  return std::make_shared<ModuleDict>(std::move(modules));
}

// A block without a reader would get no gradient, and a head's would get two.
void CheckReaders(const std::vector<WiredBlock>& all, size_t first_head) {
  std::set<size_t> read;
  for (const WiredBlock& block : all) {
    for (const JoinedSources& sources : block.inputs) {
      for (const auto& [kind, index] : sources) {
        if (kind == ValueSource::Kind::kBlock) read.insert(index);
      }
    }
  }
  for (size_t index = 0; index < all.size(); ++index) {
    if (read.contains(index) == (index < first_head)) continue;
    throw ModuleError(fmt::format("{:?} is {}", all[index].name,
                                  index < first_head ? "never read" : "a head, but is read"));
  }
}

class BlockGraph : public Architecture {
 public:
  static constexpr std::string_view kType = "BlockGraph";

  // The two dicts hold the modules of the parts' blocks and heads.
  BlockGraph(GraphParts parts, const ModulePtr& blocks, const ModulePtr& heads)
      : Architecture(kType,
                     {{"sparse_arch", parts.sparse_arch}, {"blocks", blocks}, {"heads", heads}}),
        parts_(std::move(parts)),
        features_(parts_.dense_features, parts_.sparse_arch->collection()),
        all_(parts_.blocks) {
    if (parts_.heads.size() != parts_.head_blocks.size()) {
      throw ModuleError("its heads are not as many as their blocks");
    }
    for (const WiredBlock& head : parts_.head_blocks) {
      if (head.module->output() != BlockShape{1}) {
        throw ModuleError(fmt::format("its head {:?} gives more than one number", head.name));
      }
      all_.push_back(head);
    }
    ValueShapes shapes = features_;
    for (const WiredBlock& block : all_) {
      shapes.Add(block);
    }
    CheckReaders(all_, parts_.blocks.size());
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    const auto blocks = children.Get<ModuleDict>("blocks");
    const auto heads = children.Get<ModuleDict>("heads");
    GraphParts parts = {children.Get<SparseArch>("sparse_arch"),
                        config.Count("dense_features", 0, kMaxDenseFeatures),
                        LoadWiring(config.Configs("block_wiring"), blocks->children()),
                        LoadWiring(config.Configs("head_wiring"), heads->children()),
                        LoadHeads(config)};
    return std::make_shared<BlockGraph>(std::move(parts), blocks, heads);
  }

  ModuleConfig Save() const {
    ModuleConfig config;
    config.SetCount("dense_features", parts_.dense_features)
        .Set("block_wiring", SaveWiring(parts_.blocks))
        .Set("head_wiring", SaveWiring(parts_.head_blocks));
    SaveHeads(parts_.heads, config);
    return config;
  }

  int64_t dense_features() const override { return parts_.dense_features; }
  const PooledEmbeddings& embeddings() const override { return parts_.sparse_arch->collection(); }
  std::vector<ModelHead> heads() const override { return parts_.heads; }

  SampleCost cost(int64_t /*global_batch_size*/) const override {
    SampleCost cost;
    for (const WiredBlock& block : all_) {
      cost += block.cost();
    }
    return cost;
  }

  std::unique_ptr<Model> Bind(const Scope& scope) const override {
    return std::make_unique<BoundGraphModel>(scope, features_, all_, parts_.heads);
  }

  void Label(const ColumnLabels& dense, const ColumnLabels& pooled,
             AxisLabels& axes) const override {
    LabelBlocks(all_, dense, pooled, axes);
  }

 private:
  GraphParts parts_;
  ValueShapes features_;
  std::vector<WiredBlock> all_;  // The blocks, and then the heads.
};

}  // namespace

std::shared_ptr<const Architecture> NewGraph(GraphParts parts) {
  const ModulePtr blocks = DictOf(parts.blocks);
  const ModulePtr heads = DictOf(parts.head_blocks);
  return std::make_shared<BlockGraph>(std::move(parts), blocks, heads);
}

void RegisterGraph(ModuleRegistry& registry) {
  registry.Add<BlockGraph>();
}

}  // namespace tessera
