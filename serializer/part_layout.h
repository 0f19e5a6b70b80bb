#pragma once

// Where the pieces lie in a part, which follows from the manifest alone.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "serializer/pieces.h"

namespace tessera {

// A piece's row numbers, or its values of one tensor.
struct PartArray {
  int32_t piece = 0;
  std::optional<int32_t> tensor;  // Absent for row numbers.
  int64_t rows = 0;
  int64_t width = 1;
  int64_t value_bytes = 0;
  // From the end of the header: the first multiple of `value_bytes` after the array before it.
  int64_t offset = 0;

  int64_t end() const { return offset + rows * width * value_bytes; }
};

// Throws std::invalid_argument if names repeat, or sizes are negative, too large or at odds.
void CheckStateTensors(const std::vector<StateTensor>& tensors);

// The arrays in the file's order. Throws std::invalid_argument if a piece does not lie within its
// tensors, which must have been checked.
std::vector<PartArray> LayOutPart(const std::vector<StateTensor>& tensors,
                                  const std::vector<Piece>& pieces);

// The safetensors header of these arrays and of the padding between them.
std::string PartHeader(const std::vector<StateTensor>& tensors, const std::vector<Piece>& pieces,
                       const std::vector<PartArray>& arrays);

bool LiesWithin(const Rectangle& area, const StateTensor& tensor);

// "[0:100,16:32]": the rows and the columns.
std::string FormatArea(const Rectangle& area);

}  // namespace tessera
