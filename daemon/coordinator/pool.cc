#include "daemon/coordinator/pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "daemon/coordinator/refusal.h"

namespace tessera {
namespace {

// A launch on one node is known by its launcher, so that several may keep torchrun's default
// rendezvous.
std::string LaunchKey(const v1::WorkerIdentity& identity) {
  const v1::Launch& launch = identity.launch();
  const bool spans_nodes = launch.world_size() > launch.local_world_size();
  return fmt::format("{} {}", launch.world_size(),
                     spans_nodes ? launch.rendezvous() : identity.launcher());
}

bool IsSameProcess(const v1::WorkerIdentity& a, const v1::WorkerIdentity& b) {
  return a.pid() == b.pid() && a.host() == b.host() && a.launcher() == b.launcher();
}

bool ClaimSameRank(const v1::WorkerIdentity& a, const v1::WorkerIdentity& b) {
  return a.has_launch() && b.has_launch() && a.launch().rank() == b.launch().rank() &&
         LaunchKey(a) == LaunchKey(b);
}

std::string CountOfWorkers(size_t count) {
  return fmt::format("{} worker{}", count, count == 1 ? "" : "s");
}

// The pool's workers of one device kind.
struct KindCensus {
  size_t total = 0;
  std::vector<WorkerId> idle;
};

}  // namespace

Pool::Pool(std::string version, Uptime rejoin_deadline)
    : version_(std::move(version)), rejoin_deadline_(rejoin_deadline) {}

std::optional<WorkerId> Pool::CheckAdmission(const v1::WorkerIdentity& identity) const {
  if (identity.version() != version_) {
    throw Refusal(Refusal::Reason::kVersionMismatch,
                  fmt::format("the worker is version \"{}\", but the coordinator is version "
                              "\"{}\". Run the same version of both.",
                              identity.version(), version_));
  }
  const v1::Device::Kind kind = identity.device().kind();
  if (identity.host().empty() || identity.launcher().empty() ||
      (kind != v1::Device::CPU && kind != v1::Device::CUDA)) {
    throw Refusal(Refusal::Reason::kInvalidRequest,
                  "a worker must name its host, its launcher and its kind of device.", "identity");
  }

  std::optional<WorkerId> earlier_stay;
  for (const auto& [id, member] : workers_) {
    if (IsSameProcess(member.identity, identity)) {
      earlier_stay = id;
    } else if (ClaimSameRank(member.identity, identity)) {
      throw Refusal(
          Refusal::Reason::kRankTaken,
          fmt::format("RANK {} of this launch is already held by pid {} on {}. Give each "
                      "node its own --node-rank, and each launch its own --rdzv-id.",
                      identity.launch().rank(), member.identity.pid(), member.identity.host()));
    }
  }
  return earlier_stay;
}

void Pool::Add(WorkerId id, const v1::WorkerIdentity& identity, Uptime now) {
  workers_[id] = {.identity = identity, .last_heard = now};
  if (!identity.has_launch()) return;
  Launch& launch = launches_[LaunchKey(identity)];
  launch.expected = identity.launch().world_size();
  launch.last_change = now;
  if (++launch.present >= launch.expected) launch.was_complete = true;
}

void Pool::Remove(WorkerId id, Uptime now) {
  const v1::WorkerIdentity& identity = workers_.at(id).identity;
  if (identity.has_launch()) {
    const auto launch = launches_.find(LaunchKey(identity));
    launch->second.last_change = now;
    --launch->second.present;
  }
  // An empty launch is kept for a while, since all its workers may just be starting afresh.
  std::erase_if(launches_, [&](const auto& entry) {
    return entry.second.present == 0 && now - entry.second.last_change > rejoin_deadline_;
  });
  workers_.erase(id);
}

PoolWorker* Pool::Find(WorkerId id) {
  const auto entry = workers_.find(id);
  return entry == workers_.end() ? nullptr : &entry->second;
}

WorkerSelection Pool::Select(int count, int replicas, Uptime now) const {
  KindCensus gpus;
  KindCensus cpus;
  for (const auto& [id, worker] : workers_) {
    KindCensus& census = worker.identity.device().kind() == v1::Device::CUDA ? gpus : cpus;
    ++census.total;
    if (worker.IsIdle()) census.idle.push_back(id);
  }
  if (workers_.empty()) {
    return {.waiting_for = "workers: the pool is empty. Start some with `tessera launch`.",
            .fits_pool = false};
  }

  const bool gpus_suffice = gpus.total >= static_cast<size_t>(std::max(count, replicas));
  const KindCensus& census = gpus_suffice ? gpus : cpus;
  const size_t needed =
      count == 0 ? std::max<size_t>(census.total / replicas, 1) * replicas : count;
  if (count == 0 || needed > census.total) {
    if (const Launch* launch = ArrivingLaunch(now)) {
      return {.waiting_for = fmt::format("the rest of a launch: {} of its {} workers have joined.",
                                         launch->present, launch->expected)};
    }
  }
  if (needed > census.total) {
    return {.waiting_for = fmt::format("{} with one kind of device: the pool has {} on CPUs and {} "
                                       "on GPUs. Start more with `tessera launch`.",
                                       CountOfWorkers(needed), cpus.total, gpus.total),
            .fits_pool = false};
  }
  if (needed > census.idle.size()) {
    return {.waiting_for = fmt::format("{} to be idle: the pool has {}, with {} idle.",
                                       CountOfWorkers(needed), census.total, census.idle.size())};
  }
  return {.workers = Arrange(census.idle, static_cast<int>(needed))};
}

const Pool::Launch* Pool::ArrivingLaunch(Uptime now) const {
  for (const auto& [key, launch] : launches_) {
    const bool given_up = launch.was_complete && now - launch.last_change >= rejoin_deadline_;
    if (launch.present > 0 && launch.present < launch.expected && !given_up) return &launch;
  }
  return nullptr;
}

std::vector<WorkerId> Pool::Arrange(const std::vector<WorkerId>& idle, int count) const {
  std::vector<WorkerId> in_launch_order = idle;
  std::ranges::stable_sort(in_launch_order, {}, [&](WorkerId id) {
    const v1::WorkerIdentity& identity = workers_.at(id).identity;
    const v1::Launch& launch = identity.launch();
    return std::tuple(launch.group_rank(), launch.rank() - launch.local_rank(),
                      std::string_view(identity.launcher()), launch.local_rank());
  });

  std::vector<std::vector<WorkerId>> hosts;
  std::map<std::string_view, size_t> host_indices;
  for (const WorkerId id : in_launch_order) {
    const auto [entry, is_new] =
        host_indices.try_emplace(workers_.at(id).identity.launcher(), hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[entry->second].push_back(id);
  }

  // The smallest host that holds the whole job leaves the larger ones to larger jobs.
  std::vector<WorkerId> chosen;
  for (const std::vector<WorkerId>& host : hosts) {
    if (std::ssize(host) >= count && (chosen.empty() || host.size() < chosen.size())) chosen = host;
  }
  if (chosen.empty()) {
    for (const std::vector<WorkerId>& host : hosts) {
      chosen.insert(chosen.end(), host.begin(), host.end());
    }
  }
  chosen.resize(count);
  return chosen;
}

v1::Worker Describe(const PoolWorker& worker) {
  const v1::WorkerIdentity& identity = worker.identity;
  v1::Worker description;
  description.set_host(identity.host());
  description.set_pid(identity.pid());
  description.set_launcher(identity.launcher());
  description.set_launch_rank(identity.launch().rank());
  description.set_local_rank(identity.launch().local_rank());
  description.set_address(identity.address());
  *description.mutable_device() = identity.device();
  description.set_job_id(worker.job_id);
  if (worker.job_id.empty()) {
    description.set_state(worker.IsIdle() ? v1::Worker::IDLE : v1::Worker::DRAINING);
  } else {
    description.set_state(v1::Worker::BUSY);
  }
  return description;
}

}  // namespace tessera
