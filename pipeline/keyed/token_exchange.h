#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/data/keyed_jagged.h"
#include "pipeline/keyed/keyed_config.h"
#include "pipeline/keyed/parcels.h"

namespace tessera {

// One table's ids in a global batch that have their home on this rank.
struct MetIds {
  std::vector<uint64_t> tokens;  // Distinct and rising.
  std::vector<int64_t> counts;   // How often each occurs.
};

// Brings a batch's distinct ids to their homes, and their rows back. Every rank makes both calls.
class TokenExchange {
 public:
  // `features` has those of each keyed table. Until Answer, their values mean nothing to others.
  TokenExchange(std::span<const std::vector<KeyedFeature>> features, std::span<Jagged> bags,
                Communicator& group);

  const MetIds& met(size_t table) const { return met_[table]; }

  // `rows` has, for each table, a row or kNoRow for each id that was met. Puts them into every
  // rank's bags, and returns how many of this rank's ids have none.
  int64_t Answer(const std::vector<std::vector<int64_t>>& rows);

 private:
  void Ask(size_t table, std::vector<Parcel>& questions);
  void Merge(size_t table, const std::vector<Parcel>& questions);

  std::span<const std::vector<KeyedFeature>> features_;
  std::span<Jagged> bags_;
  Communicator& group_;
  std::vector<MetIds> met_;
  // For each rank, table and id that it asked about, the place among those met.
  std::vector<Parcel> places_;
};

}  // namespace tessera
