#pragma once

// What an exported module computes: calls of ATen operators without side effects, on tensors whose
// shapes are known but for the batch size. docs/exported.md describes the stored form.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/model/exported/allowed_operators.h"
#include "serializer/module_config.h"

namespace tessera {

inline constexpr int64_t kProgramFormatVersion = 1;

enum class ElementType {
  kFloat32,
  kFloat64,
  kFloat16,
  kBfloat16,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUint8,
  kBool,
};

constexpr bool IsFloating(ElementType type) {
  return type <= ElementType::kBfloat16;
}

struct TracedValue {
  std::vector<int64_t> sizes;  // In a batch of one sample.
  // The axis that grows with the batch. Without one, the value is the same on every rank.
  std::optional<int> batch_axis;
  // Along that axis the samples take turns, each with so many elements.
  int64_t run = 1;
  // Whether each element is its sample's place in the rank's batch, as from arange.
  bool numbers_samples = false;
  // The last call that needs it. None for one that the graph returns.
  std::optional<int> last_use;

  // The product of the sizes from `first_axis` on.
  int64_t Elements(int first_axis = 0) const;
  // How many of a sample's elements are adjacent, in row-major order.
  int64_t AdjacentElements() const { return run * Elements(*batch_axis + 1); }
  std::vector<int64_t> ShapeFor(int64_t rows) const;
};

struct TracedArgument {
  enum class Kind {
    kNone,
    kFlag,
    kInteger,
    kNumber,
    kText,
    kElementType,
    kValue,      // `integer` is its index in the graph.
    kBatchSize,  // Times `integer`.
    kList,       // Of the other kinds.
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double number = 0;
  std::string text;
  std::vector<TracedArgument> items;
};

struct TracedCall {
  std::string name;   // As in `aten.add.Tensor`.
  std::string place;  // The submodule that made it, for messages.
  OperatorKind kind = OperatorKind::kPlain;
  std::map<std::string, TracedArgument, std::less<>> arguments;  // By their names in the schema.
  std::vector<int> operands;                                     // The values among them.
  std::vector<std::optional<int>> results;                       // None for one that is not used.
  // A sum or mean over the samples, which must be taken over all ranks.
  bool is_global = false;

  // Of kind kNone if it is absent.
  const TracedArgument& Argument(std::string_view argument) const;
  // As in `aten.linear.default in top (Linear)`.
  std::string ToString() const;
};

struct TracedGraph {
  struct Update {
    int weight = 0;
    int value = 0;
  };

  // The dense features, each sparse feature, each sequence's lengths, the weights, the constants,
  // and then the calls' results.
  std::vector<TracedValue> values;
  std::vector<TracedCall> calls;
  std::vector<int> outputs;  // Each has one number for each sample.
  // What weights that are not trained become after the pass. Only training has any.
  std::vector<Update> updates;
};

struct TracedFeature {
  std::string name;
  int64_t dim = 0;
  int64_t max_length = 0;  // Above 0 it is a sequence.
};

// A parameter or buffer. It is held as floats, and converted for the graph.
struct TracedWeight {
  std::string name;
  std::vector<int64_t> shape;
  ElementType type = ElementType::kFloat32;
  bool is_trained = false;
};

struct TracedConstant {
  std::vector<int64_t> shape;
  ElementType type = ElementType::kFloat32;
  // The one that suits the type.
  std::vector<double> numbers;
  std::vector<int64_t> integers;
};

struct TracedProgram {
  int64_t dense_features = 0;
  std::vector<std::string> dense_names;  // If the module's author gave them.
  std::vector<TracedFeature> features;
  std::vector<TracedWeight> weights;
  std::vector<TracedConstant> constants;
  std::vector<std::string> output_names;  // If the module returns a dict.
  TracedGraph training;
  TracedGraph scoring;
};

// For a fault that no program of tessera.exported.save has.
ModuleError DamagedProgram(std::string_view fault);

}  // namespace tessera
