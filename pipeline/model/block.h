#pragma once

// What a graph is wired from: modules from vectors and sequences to a vector or a sequence.
//
// A sequence's padding may hold any finite values. No result outside the padding depends on them,
// and so all gradients in the padding are 0, both those that a block gets and those that it gives.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pipeline/model/column_labels.h"
#include "pipeline/model/sample_cost.h"
#include "pipeline/model/scope.h"
#include "pipeline/model/trained_module.h"

namespace tessera {

// The most columns of any value.
inline constexpr int64_t kMaxBlockColumns = int64_t{1} << 28;

struct BlockShape {
  int64_t width = 0;
  int64_t max_length = 0;  // Above 0 it is a sequence of vectors of that width.

  bool is_sequence() const { return max_length > 0; }
  int64_t positions() const { return std::max<int64_t>(max_length, 1); }
  int64_t columns() const { return positions() * width; }
  // "a vector of 16", or "a sequence of 20 x 16".
  std::string ToString() const;

  // As the settings `width` and, for a sequence, `max_length`.
  ModuleConfig Save() const;
  static BlockShape Of(const ModuleConfig& config);

  bool operator==(const BlockShape&) const = default;
};

struct BlockInput {
  // [rows, columns()], perhaps some columns of a wider matrix. A sequence's rows have no gaps
  // between them, so that it is also [rows * max_length, width].
  Matrix values;
  const int32_t* lengths = nullptr;  // [rows] for a sequence, each from 0 to its max_length.
};

struct BlockPass {
  bool is_training = false;
  // In training, as in ModelBatch.
  const int64_t* step = nullptr;
  const int64_t* first_sample = nullptr;
};

// One place of a BlockModule, on a device. Without rows it still asks for its parameters and their
// gradients, in the same order as its peers, and sets the gradients to 0.
class BoundBlock {
 public:
  virtual ~BoundBlock() = default;

  // The inputs' memory and the result stay as they are until Backward. A resulting sequence has the
  // lengths of the first sequence among the inputs.
  virtual Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& pass,
                         StreamHandle stream) = 0;
  // Overwrites each input's gradient, and perhaps `output_gradient`. Each is a matrix of its own,
  // and a sequence's has no gaps between its rows.
  virtual void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                        StreamHandle stream) = 0;
};

// Constructors throw ModuleError, with the cause and the remedy, for shapes that do not fit.
class BlockModule : public TrainedModule {
 public:
  const std::vector<BlockShape>& inputs() const { return inputs_; }
  const BlockShape& output() const { return output_; }

  std::vector<ParameterSpec> parameters() const override { return {}; }
  // Without its inputs' gradients.
  virtual SampleCost cost() const = 0;
  // Without `with_input_gradients` Backward is still given room for them, but nobody reads it.
  virtual std::unique_ptr<BoundBlock> Bind(const Scope& scope, bool with_input_gradients) const = 0;
  // Given the labels of each input's width, which may be empty, notes those of its parameters.
  // Returns those of its output's width.
  virtual ColumnLabels Label(std::span<const ColumnLabels> /*inputs*/, AxisLabels& /*axes*/) const {
    return {};
  }

 protected:
  BlockModule(std::string_view type, std::vector<BlockShape> inputs, BlockShape output,
              std::vector<NamedModule> children = {})
      : TrainedModule(type, std::move(children)), inputs_(std::move(inputs)), output_(output) {}

 private:
  std::vector<BlockShape> inputs_;
  BlockShape output_;
};

using BlockPtr = std::shared_ptr<const BlockModule>;

}  // namespace tessera
