#pragma once

#include <arrow/result.h>

#include <stdexcept>
#include <utility>

namespace tessera {

template <typename Value>
Value ValueOrThrow(arrow::Result<Value> result) {
  if (!result.ok()) {
    throw std::runtime_error(result.status().message());
  }
  return std::move(result).ValueUnsafe();
}

}  // namespace tessera
