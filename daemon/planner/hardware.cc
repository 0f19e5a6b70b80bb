#include "daemon/planner/hardware.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

namespace tessera {

Speeds TypicalSpeeds(bool gpus, int threads) {
  if (gpus) {
    return {.memory = 1.5e12,
            .fp32_flops = 30e12,
            .bf16_flops = 300e12,
            .sorted_ids = 5e9,
            .within_host = 150e9,
            .between_hosts = 12.5e9,
            .collective_seconds = 20e-6};
  }
  return {.memory = std::min(4.6e9 * threads, 60e9),
          .fp32_flops = 35e9 * threads,
          .bf16_flops = 35e9 * threads,
          .sorted_ids = 60e6 * threads,
          .within_host = 1.3e9,
          .between_hosts = 1e9,
          .collective_seconds = 400e-6};
}

ReplicaGrid::ReplicaGrid(const Hardware& hardware, int replicas, bool interleaved)
    : hardware_(hardware), replicas_(replicas), interleaved_(interleaved) {
  const std::vector<int>& counts = hardware.workers_per_host;
  if (counts.empty() || std::ranges::min(counts) < 1 || replicas < 1) {
    throw std::invalid_argument("a plan needs a replica, a host, and a worker on each host");
  }
  std::vector<int> host_of_rank;
  for (int host = 0; host < std::ssize(counts); ++host) {
    host_of_rank.insert(host_of_rank.end(), counts[host], host);
  }
  CheckWorkerCount(std::ssize(host_of_rank), replicas);
  places_ = std::ssize(host_of_rank) / replicas;
  FindHostsAndLinks(host_of_rank);

  draws_.resize(places_);
  for (int memory = 0; memory < std::ssize(hardware.memories); ++memory) {
    for (const int rank : hardware.memories[memory].ranks) {
      std::vector<Draw>& draws = draws_[PlaceOf(rank)];
      if (draws.empty() || draws.back().memory != memory) draws.push_back({.memory = memory});
      ++draws.back().ranks;
    }
  }
}

int ReplicaGrid::RankOf(int replica, int place) const {
  return interleaved_ ? place * replicas_ + replica : replica * places_ + place;
}

int ReplicaGrid::PlaceOf(int rank) const {
  return interleaved_ ? rank / replicas_ : rank % places_;
}

double ReplicaGrid::WorldCost() const {
  const Speeds& speeds = hardware_.speeds;
  return 1 / (hardware_.workers_per_host.size() == 1 ? speeds.within_host : speeds.between_hosts);
}

void ReplicaGrid::FindHostsAndLinks(std::span<const int> host_of_rank) {
  const Speeds& speeds = hardware_.speeds;
  for (int place = 0; place < places_; ++place) {
    bool starts_host = place == 0;
    for (int replica = 0; replica < replicas_ && !starts_host; ++replica) {
      const int host = host_of_rank[RankOf(replica, place)];
      starts_host = host != host_of_rank[RankOf(replica, place - 1)];
    }
    if (starts_host) hosts_.push_back({.begin = place});
    hosts_.back().end = place + 1;

    const bool syncs_within_host =
        host_of_rank[RankOf(0, place)] == host_of_rank[RankOf(replicas_ - 1, place)];
    sync_costs_.push_back(1 / (syncs_within_host ? speeds.within_host : speeds.between_hosts));
  }
  for (const PlaceRange& host : hosts_) {
    const double to_all =
        (host.size() - 1) / speeds.within_host + (places_ - host.size()) / speeds.between_hosts;
    exchange_costs_.resize(host.end, to_all / std::max(1, places_ - 1));
  }
}

void CheckWorkerCount(int workers, int replicas) {
  if (workers % replicas == 0) return;
  const int64_t fewer = workers - workers % replicas;
  const std::string counts =
      (fewer > 0 ? std::to_string(fewer) + " or " : "") + std::to_string(fewer + replicas);
  throw std::invalid_argument("the number of workers is " + std::to_string(workers) +
                              ", but must be a multiple of parallel.replicas, which is " +
                              std::to_string(replicas) + ". Use " + counts +
                              " workers, or change parallel.replicas.");
}

}  // namespace tessera
