#include "pipeline/model/item_keys.h"

#include <bit>

#include "kernels/random.h"

namespace tessera {
namespace {

// Adding 0 makes the two zeros one.
uint64_t WithNumber(uint64_t key, float number) {
  return DeriveKey(key, std::bit_cast<uint32_t>(number + 0.0F));
}

uint64_t WithBag(uint64_t key, const Jagged& bags, int64_t row) {
  key = DeriveKey(key, bags.offsets[row + 1] - bags.offsets[row]);
  for (int64_t index = bags.offsets[row]; index < bags.offsets[row + 1]; ++index) {
    key = DeriveKey(key, bags.values[index]);
    key = WithNumber(key, bags.weights.empty() ? 1.0F : bags.weights[index]);
  }
  return key;
}

}  // namespace

void FillItemKeys(const FeatureIndices& features, const Batch& batch, int64_t* keys) {
  if (batch.size == 0) return;
  const int64_t dense_columns = std::ssize(batch.dense) / batch.size;
  for (int64_t row = 0; row < batch.size; ++row) {
    uint64_t key = 0;
    for (const int column : features.dense) {
      key = WithNumber(key, batch.dense[row * dense_columns + column]);
    }
    for (const int feature : features.sparse) {
      key = WithBag(key, batch.sparse[feature], row);
    }
    keys[row] = static_cast<int64_t>(key);
  }
}

}  // namespace tessera
