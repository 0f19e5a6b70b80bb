#pragma once

// Which values each block reads. Nothing here needs a device.

#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/model/block.h"
#include "pipeline/model/embedding_modules.h"

namespace tessera {

inline constexpr int64_t kMaxDenseFeatures = int64_t{1} << 20;

// A feature, or a block's output.
struct ValueSource {
  enum class Kind { kDense, kSparse, kBlock };

  Kind kind = Kind::kDense;
  int index = 0;  // Among those of its kind.

  auto operator<=>(const ValueSource&) const = default;
};

// Vectors side by side, or sequences position by position, with the lengths of the first.
using JoinedSources = std::vector<ValueSource>;

ModuleConfig SaveSources(const JoinedSources& sources);
JoinedSources LoadSources(const ModuleConfig& config);

struct WiredBlock {
  std::string name;
  BlockPtr module;
  std::vector<JoinedSources> inputs;  // One for each of the module's.

  // With the blocks' outputs and the inputs' gradients.
  SampleCost cost() const;
};

// The inputs of each block, in order.
std::vector<ModuleConfig> SaveWiring(const std::vector<WiredBlock>& blocks);
std::vector<WiredBlock> LoadWiring(const std::vector<ModuleConfig>& wiring,
                                   const std::vector<NamedModule>& modules);

// The shapes of a model's features, and of the outputs of its blocks so far.
class ValueShapes {
 public:
  ValueShapes(int64_t dense_features, const PooledEmbeddings& embeddings);

  int64_t dense_features() const { return dense_features_; }
  const std::vector<EmbeddedFeature>& sparse_features() const { return sparse_; }
  int block_count() const { return static_cast<int>(blocks_.size()); }

  // These throw ModuleError for what is not there, or does not fit.
  BlockShape Of(ValueSource source) const;
  BlockShape Of(const JoinedSources& sources) const;
  // Returns its output.
  ValueSource Add(const WiredBlock& block);

  // Whether the value depends on anything that is trained.
  static bool NeedsGradient(ValueSource source) { return source.kind != ValueSource::Kind::kDense; }

 private:
  int64_t dense_features_;
  std::vector<EmbeddedFeature> sparse_;
  std::vector<BlockShape> blocks_;
};

// Notes the labels of the blocks' parameters, given one for each dense and each sparse feature.
void LabelBlocks(const std::vector<WiredBlock>& blocks, const ColumnLabels& dense,
                 const ColumnLabels& pooled, AxisLabels& axes);

}  // namespace tessera
