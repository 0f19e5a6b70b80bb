#pragma once

#include <vector>

namespace tessera {

// Where one rank stands among a job's replicas.
struct Topology {
  // `replicas` lists each replica's ranks. They are all of one size, and hold each rank once.
  Topology(int own_rank, const std::vector<std::vector<int>>& replicas);

  int rank = 0;
  int place = 0;                   // Within its replica, which is its rank in the tiling.
  int replica_index = 0;           // Which copy of the tables it has a part of.
  std::vector<int> everyone;       // 0, 1, 2 and so on.
  std::vector<int> replica;        // The ranks that hold this copy of the tables, by place.
  std::vector<int> peers;          // The ranks that have this place, one from each replica.
  std::vector<int> first_replica;  // The one that has rank 0, in place 0.

  int world_size() const { return static_cast<int>(everyone.size()); }
  int replica_count() const { return static_cast<int>(peers.size()); }
};

}  // namespace tessera
