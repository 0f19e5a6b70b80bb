#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tessera {

// Items with one score, which take the ranks from `first` on, counted from 0. What each is worth
// within the top K is the mean over all orders among them.
struct TiedRanks {
  int64_t first = 0;
  int64_t count = 1;

  double ShareWithin(int64_t k) const {
    return static_cast<double>(std::clamp<int64_t>(k - first, 0, count)) / count;
  }

  // NDCG's.
  double DiscountWithin(int64_t k) const {
    double sum = 0;
    for (int64_t rank = first; rank < std::min(first + count, k); ++rank) {
      sum += 1 / std::log2(rank + 2.0);
    }
    return sum / count;
  }
};

}  // namespace tessera
