#pragma once

// What loading and saving weights share.

#include <algorithm>
#include <cstdint>

#include "kernels/dtype.h"
#include "pipeline/train/shard.h"

namespace tessera {

// How many of a tensor's rows pass through the host at a time.
inline int64_t RowsPerChunk(const ShardedTensor& tensor) {
  constexpr int64_t kChunkElements = 4 << 20;
  return std::max<int64_t>(1, kChunkElements / tensor.columns());
}

// Calls `visit` with a value of the C++ type of `dtype`.
template <typename Visitor>
auto VisitDtype(Dtype dtype, Visitor visit) {
  if (dtype == Dtype::kFp16) return visit(Fp16{});
  if (dtype == Dtype::kBf16) return visit(Bf16{});
  return visit(float{});
}

}  // namespace tessera
