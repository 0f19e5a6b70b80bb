#include "pipeline/embedding/positions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace tessera {

void ListPositions(const Jagged& bags, int32_t weight_count, std::vector<float>& positions) {
  positions.resize(bags.values.size());
  for (int64_t bag = 0; bag < bags.bags(); ++bag) {
    const int64_t begin = bags.offsets[bag];
    for (int64_t index = begin; index < bags.offsets[bag + 1]; ++index) {
      positions[index] = static_cast<float>(std::min<int64_t>(index - begin, weight_count - 1));
    }
  }
}

void KeepHeaviest(const Jagged& bags, std::span<const float> position_weights, int32_t count,
                  Jagged& kept) {
  const int64_t last = std::ssize(position_weights) - 1;
  const auto heaviest_first = [&](int64_t place) {
    const float weight = position_weights[std::min(place, last)];
    // A diverged weight must not break the sort before the loss reports it.
    return std::pair(std::isnan(weight) ? -std::numeric_limits<float>::infinity() : -weight, place);
  };
  kept.offsets.assign(1, 0);
  kept.values.clear();
  kept.weights.clear();
  std::vector<int64_t> places;
  for (int64_t bag = 0; bag < bags.bags(); ++bag) {
    places.resize(bags.offsets[bag + 1] - bags.offsets[bag]);
    std::iota(places.begin(), places.end(), 0);
    if (std::ssize(places) > count) {
      std::ranges::nth_element(places, places.begin() + count, {}, heaviest_first);
      places.resize(count);
      std::ranges::sort(places);
    }
    for (const int64_t place : places) {
      kept.values.push_back(bags.values[bags.offsets[bag] + place]);
      kept.weights.push_back(static_cast<float>(std::min(place, last)));
    }
    kept.offsets.push_back(std::ssize(kept.values));
  }
}

}  // namespace tessera
