#pragma once

#include <cstdint>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

// What one rank tells another in one round: a list of numbers for each of the same subjects.
using Parcel = std::vector<std::vector<int64_t>>;

// Sends `parcels[r]` to rank r, and returns what each rank sent here. Host memory only.
std::vector<Parcel> ExchangeParcels(Communicator& group, std::vector<Parcel> parcels);

// Returns every rank's parcel.
std::vector<Parcel> GatherParcels(Communicator& group, const Parcel& own);

}  // namespace tessera
