#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "pipeline/data/keyed_jagged.h"

namespace tessera {

inline constexpr int64_t kNoRow = -1;

// Lets `edit` change a batch's features in place.
void EditBags(KeyedJagged& sparse, const std::function<void(std::span<Jagged>)>& edit);

// Takes the ids that are kNoRow out of their bags, with their weights. A sequence keeps them, where
// they stand for zeros. Returns how many there were.
int64_t SettleUnknownIds(Jagged& bags, bool is_sequence);

}  // namespace tessera
