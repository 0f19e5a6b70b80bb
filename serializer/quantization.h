#pragma once

// The forms in which an export stores a row of values. The two of whole numbers are FBGEMM's fused
// rows, in which a value is `code * scale + bias`.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/dtype.h"

namespace tessera {

enum class RowFormat {
  kFp32,
  kFp16,
  kBf16,
  kInt8,  // A byte for each code, and then the scale and the bias in fp32.
  kInt4,  // Two codes in each byte, the first in its low half, and then scale and bias in fp16.
};

RowFormat RowFormatOf(Dtype dtype);
bool IsQuantized(RowFormat format);

// As a job file spells it, such as "int8".
std::string_view RowFormatName(RowFormat format);
std::optional<RowFormat> RowFormatNamed(std::string_view name);

int64_t RowBytes(RowFormat format, int64_t columns);

// Rows need no alignment. Floats are rounded to nearest. A quantized value comes back within half
// of its row's scale. Returns false if a value is not finite, or is too large for the format.
[[nodiscard]] bool EncodeRow(RowFormat format, std::span<const float> values, std::byte* row);
void DecodeRow(RowFormat format, const std::byte* row, std::span<float> values);

}  // namespace tessera
