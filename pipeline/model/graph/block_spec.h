#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/model/graph/input_names.h"
#include "pipeline/model/graph/wiring.h"

namespace tessera {

namespace v1 {
class BlockSpec;
}  // namespace v1

// Builds a normalized block, whose inputs are defined, and adds it to `shapes`. Throws
// ModelSpecError.
WiredBlock WireBlock(const v1::BlockSpec& spec, const InputReader& reader, InputNames& names,
                     ValueShapes& shapes);

// The same for a head's linear layer, or a tower's layers, of which the last has no ReLU. Without
// `widths` it gives its inputs.
WiredBlock WireLayers(const std::string& name, const std::vector<std::string>& inputs,
                      const std::vector<int64_t>& widths, const InputReader& reader,
                      InputNames& names, ValueShapes& shapes);

}  // namespace tessera
