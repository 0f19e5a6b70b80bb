#pragma once

#include <span>
#include <vector>

#include "daemon/planner/memory_model.h"

namespace tessera {

// By how many per cent a memory that is so full passes the nine tenths that placing aims to stay
// within. Rounded up, so that a few bytes decide nothing.
double ExcessOf(double fill);

// What a cut would add to the places' loads and to their memories.
struct Burden {
  struct Bytes {
    double host = 0;
    double gpu = 0;

    double in(bool is_gpu) const { return is_gpu ? gpu : host; }
  };
  struct Share {
    int place = 0;
    double load = 0;
    Bytes bytes;
  };

  std::vector<Share> owners;  // No place is there twice.
  double common_load = 0;
  Bytes common_bytes;
};

Burden::Bytes TotalsOf(const RankBytes& bytes);

// The loads and the memory that the tables placed so far have given each place.
class Ledger {
 public:
  // `grid` must outlive this. Every rank starts with `fixed`.
  Ledger(const ReplicaGrid& grid, Burden::Bytes fixed);

  void Add(const Burden& burden);

  // Loads leave out what all places have in common.
  double load(int place) const { return loads_[place]; }
  double highest_load() const { return loads_[lightest_first_.back()]; }
  double total_load() const { return total_load_; }

  // The excess of the fullest memory that `burden` would add to.
  double ExcessWith(const Burden& burden) const;

  // `count` of the places, rising: the lightest that have room for `bytes`, and then the emptiest.
  std::vector<int> Lightest(PlaceRange among, int count, Burden::Bytes bytes) const;
  // `count` of the hosts, rising, by the same rule and by their places' mean load once they have
  // shared `load` and `bytes`.
  std::vector<PlaceRange> LightestHosts(std::span<const PlaceRange> hosts, int count, double load,
                                        Burden::Bytes bytes) const;

 private:
  double Fill(int memory, double added) const;
  double FillAt(int place, Burden::Bytes added) const;

  const ReplicaGrid& grid_;
  std::vector<double> loads_;
  double total_load_ = 0;
  std::vector<int> lightest_first_;
  std::vector<double> owned_bytes_;  // For each memory.
  Burden::Bytes common_bytes_;       // For each rank.
};

}  // namespace tessera
