#pragma once

// Losses, sample by sample.

#include <cstdint>

#include "kernels/operands.h"

namespace tessera {

struct HeadTerm {
  enum class Loss : int32_t {
    kLogistic,      // LogisticLoss(output, label)
    kSquaredError,  // (output - label)^2
  };

  Loss loss = Loss::kLogistic;
  float weight = 1;
};

// A sample's loss is its weight times the sum over the heads of their weight times their loss.
struct HeadLosses {
  Matrix outputs;                   // [samples, heads]
  Matrix labels;                    // [samples, heads]
  const HeadTerm* heads = nullptr;  // [heads]
  const float* weights = nullptr;   // [samples]
  Matrix gradients;                 // Result: the loss's derivative by each output.
  float* losses = nullptr;          // Result: [samples]
};

// Marks the first of each key's items, among those whose weight is not 0.
struct DistinctItems {
  const int64_t* keys = nullptr;
  const float* weights = nullptr;
  int64_t count = 0;
  float* present = nullptr;  // Result: 1 or 0.
};

// Each sample picks its own item among the candidates, by the softmax of `scale * scores`. Its
// rivals are the other items that are present and whose key is not that of its own.
struct InBatchSoftmax {
  Matrix scores;                   // [samples, items]
  float scale = 1;                 // Positive.
  int64_t first_own = 0;           // Sample s owns item `first_own + s`, present or not.
  const float* present = nullptr;  // [items], 0 where there is no item.
  const int64_t* keys = nullptr;   // [items]
  const float* weights = nullptr;  // [samples]. Null: all ones.
  // Results; each is left out if it is null.
  float* losses = nullptr;  // [samples]: the weight times the cross-entropy.
  Matrix ranks;             // [samples, 2]: how many rivals score higher, and how many the same.
  Matrix gradients;         // The loss's derivative by each score. It may be `scores`.
};

}  // namespace tessera
