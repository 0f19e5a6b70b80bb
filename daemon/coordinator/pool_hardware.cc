#include "daemon/coordinator/pool_hardware.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace tessera {
namespace {

std::vector<MemoryBudget> MemoriesOf(const Pool& pool, std::span<const WorkerId> ranks) {
  std::vector<MemoryBudget> memories;
  std::map<std::string_view, size_t> shared;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const PoolWorker& worker = pool.workers().at(ranks[rank]);
    for (const v1::MemoryReport& report : worker.memories) {
      if (report.total_bytes() <= 0) continue;
      size_t index = memories.size();
      if (!report.id().empty()) index = shared.try_emplace(report.id(), index).first->second;
      if (index == memories.size()) {
        memories.push_back({.name = report.name() + " on " + worker.identity.host(),
                            .is_gpu = report.is_gpu(),
                            .total_bytes = static_cast<double>(report.total_bytes()),
                            .free_bytes = static_cast<double>(report.free_bytes())});
      }
      memories[index].ranks.push_back(rank);
    }
  }

  // Some readings may be from before a neighbour's job ended.
  for (const auto& [id, worker] : pool.workers()) {
    if (!worker.IsIdle()) continue;
    for (const v1::MemoryReport& report : worker.memories) {
      const auto entry = shared.find(report.id());
      if (entry == shared.end()) continue;
      double& free_bytes = memories[entry->second].free_bytes;
      free_bytes = std::max<double>(free_bytes, report.free_bytes());
    }
  }
  return memories;
}

}  // namespace

Hardware HardwareOf(const Pool& pool, std::span<const WorkerId> ranks) {
  const v1::Device& first = pool.workers().at(ranks.front()).identity.device();
  int threads = first.threads();
  std::vector<int> workers_per_host;
  std::string_view launcher;
  for (const WorkerId id : ranks) {
    const v1::WorkerIdentity& identity = pool.workers().at(id).identity;
    threads = std::min(threads, identity.device().threads());
    if (identity.launcher() != launcher) workers_per_host.push_back(0);
    launcher = identity.launcher();
    ++workers_per_host.back();
  }
  return {.gpus = first.kind() == v1::Device::CUDA,
          .threads = std::max(1, threads),
          .workers_per_host = workers_per_host,
          .memories = MemoriesOf(pool, ranks)};
}

bool HasBusyNeighbour(const Pool& pool, std::span<const WorkerId> ranks) {
  std::set<std::string_view> hosts;
  for (const WorkerId id : ranks) {
    hosts.insert(pool.workers().at(id).identity.host());
  }
  return std::ranges::any_of(pool.workers(), [&](const auto& entry) {
    return !entry.second.IsIdle() && hosts.contains(entry.second.identity.host());
  });
}

}  // namespace tessera
