#pragma once

// The only operators that an exported module may call. Each is a pure function of tensors that
// checks its own arguments: none reads a file, draws a random number, writes to an argument or
// reaches memory by strides.

#include <functional>
#include <map>
#include <string>

namespace tessera {

// How an operator could mix samples, apart from the ways that its results' shapes give away.
enum class OperatorKind {
  kPlain,       // In no other way.
  kProduct,     // The same, with a multiplication for each column of its first operand.
  kSum,         // Over the batch, it is made global.
  kMean,        // Likewise.
  kReshape,     // Its result is `self`, in the shape that the program states.
  kExpand,      // `size` may hold the batch size.
  kRepeat,      // So may `repeats`.
  kInterleave,  // Repeats each element along `dim`.
  kFill,        // It takes nothing from its operands, and `size` may hold the batch size.
  kRange,       // Up to the batch size, it numbers the samples.
  kAlongAxes,   // It moves values along the axes `dim` or `dims` of `self`.
  kGather,      // The same along `dim`, by operands that are laid out like `self`.
  kTriangle,    // It works on the last two axes.
  kPad,
  kImage,  // It works on all axes of its input but the first.
  kEinsum,
  kEmbedding,
  kIndex,
  kDropout,  // Tessera draws the mask.
};

// By names such as `aten.add.Tensor` and `aten.relu.default`.
const std::map<std::string, OperatorKind, std::less<>>& AllowedOperators();

}  // namespace tessera
