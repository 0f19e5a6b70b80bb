#include "pipeline/train/topology.h"

#include <algorithm>
#include <numeric>

namespace tessera {

Topology::Topology(int own_rank, const std::vector<std::vector<int>>& replicas)
    : rank(own_rank),
      everyone(replicas.size() * replicas.at(0).size()),
      first_replica(replicas.front()) {
  std::iota(everyone.begin(), everyone.end(), 0);
  for (const std::vector<int>& ranks : replicas) {
    const auto own = std::ranges::find(ranks, rank);
    if (own == ranks.end()) continue;
    replica = ranks;
    place = static_cast<int>(own - ranks.begin());
  }
  for (const std::vector<int>& ranks : replicas) {
    if (ranks == replica) replica_index = replica_count();
    peers.push_back(ranks.at(place));
  }
}

}  // namespace tessera
