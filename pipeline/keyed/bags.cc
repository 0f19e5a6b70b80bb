#include "pipeline/keyed/bags.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace tessera {

void EditBags(KeyedJagged& sparse, const std::function<void(std::span<Jagged>)>& edit) {
  std::vector<std::string> keys = sparse.keys();
  std::vector<Jagged> features = sparse.Release();
  edit(features);
  sparse = KeyedJagged(std::move(keys), std::move(features));
}

int64_t SettleUnknownIds(Jagged& bags, bool is_sequence) {
  if (is_sequence) return std::ranges::count(bags.values, kNoRow);
  const bool has_weights = !bags.weights.empty();
  int64_t place = 0;
  int64_t kept = 0;
  for (int64_t& end : bags.offsets) {
    for (; place < end; ++place) {
      if (bags.values[place] == kNoRow) continue;
      if (has_weights) bags.weights[kept] = bags.weights[place];
      bags.values[kept++] = bags.values[place];
    }
    end = kept;
  }
  bags.values.resize(kept);
  if (has_weights) bags.weights.resize(kept);
  return place - kept;
}

}  // namespace tessera
