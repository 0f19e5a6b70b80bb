#pragma once

// The inputs of position weights. A position counts from 0 within its bag, stops rising at the last
// weight, and is held in a float because it travels in the place of one.

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/data/keyed_jagged.h"

namespace tessera {

// One for each id.
void ListPositions(const Jagged& bags, int32_t weight_count, std::vector<float>& positions);

// Keeps of each bag the `count` ids whose positions weigh most, and of equal ones the earlier, in
// their order. Their positions become `kept.weights`.
void KeepHeaviest(const Jagged& bags, std::span<const float> position_weights, int32_t count,
                  Jagged& kept);

}  // namespace tessera
