// Plans a job for this host, or for a cluster that the flags describe, and starts nothing.

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "daemon/cli/commands.h"
#include "daemon/cli/job_request.h"
#include "daemon/cli/plan_text.h"
#include "daemon/cli/terminal.h"
#include "daemon/launcher/host_memory.h"
#include "daemon/launcher/machine.h"
#include "daemon/planner/planner.h"
#include "daemon/planner/sampling.h"
#include "daemon/spec/names.h"
#include "daemon/spec/normalize.h"
#include "proto/message_json.h"

namespace tessera {
namespace {

constexpr double kGigabyte = 1e9;

// As even as can be.
std::vector<int> WorkersPerHost(int workers, int hosts) {
  if (hosts > workers) {
    throw std::invalid_argument("--hosts is " + std::to_string(hosts) +
                                ", and each needs a worker. Raise --workers.");
  }
  std::vector<int> counts(hosts, workers / hosts);
  std::fill_n(counts.begin(), workers % hosts, workers / hosts + 1);
  return counts;
}

void AddMemoryOfEachWorker(int workers, double bytes, Hardware& hardware) {
  for (int rank = 0; rank < workers; ++rank) {
    hardware.memories.push_back(
        {.name =
             (hardware.gpus ? "the GPU of rank " : "the memory of rank ") + std::to_string(rank),
         .is_gpu = hardware.gpus,
         .total_bytes = bytes,
         .free_bytes = bytes,
         .ranks = {rank}});
  }
}

void AddMemoryOfHostsLikeThis(Hardware& hardware) {
  const std::vector<MemoryLimit> limits = ProbeHostMemory();
  const bool is_alone = hardware.workers_per_host.size() == 1;
  int first_rank = 0;
  for (size_t host = 0; host < hardware.workers_per_host.size(); ++host) {
    std::vector<int> ranks(hardware.workers_per_host[host]);
    std::iota(ranks.begin(), ranks.end(), first_rank);
    first_rank += std::ssize(ranks);
    for (const MemoryLimit& limit : limits) {
      hardware.memories.push_back(
          {.name = limit.name + (is_alone ? " on this host" : " on host " + std::to_string(host)),
           .total_bytes = static_cast<double>(limit.total_bytes),
           .free_bytes = static_cast<double>(limit.free_bytes),
           .ranks = ranks});
    }
  }
}

// Every host is like this one, in all that the flags leave out.
Hardware DescribeHardware(const Arguments& arguments, int replicas) {
  const DescribedCluster& cluster = arguments.cluster;
  const Machine machine = ProbeMachine();
  const int gpus = arguments.device == "cpu" ? 0 : machine.count_gpus();
  if (arguments.device == "cuda" && gpus == 0 && cluster.memory_bytes == 0) {
    throw std::invalid_argument(
        "--device cuda: this host has no GPU to go by. Give each one's size, as in --memory "
        "80GiB.");
  }
  const int workers = arguments.workers > 0
                          ? arguments.workers
                          : DefaultWorkerCount(cluster.hosts * std::max(1, gpus), replicas);
  const std::vector<int> counts = WorkersPerHost(workers, cluster.hosts);
  const int share_of_cores = std::max(1, machine.usable_cores / counts.front());
  Hardware hardware = {.gpus = gpus > 0 || arguments.device == "cuda",
                       .threads = cluster.threads > 0 ? cluster.threads : share_of_cores,
                       .workers_per_host = counts};
  if (cluster.link_within > 0) hardware.speeds.within_host = cluster.link_within * kGigabyte;
  if (cluster.link_between > 0) hardware.speeds.between_hosts = cluster.link_between * kGigabyte;

  if (cluster.memory_bytes > 0) {
    AddMemoryOfEachWorker(workers, cluster.memory_bytes, hardware);
    return hardware;
  }
  const double gpu_bytes = hardware.gpus ? FirstGpuBytes() : 0;
  if (gpu_bytes > 0) AddMemoryOfEachWorker(workers, gpu_bytes, hardware);
  AddMemoryOfHostsLikeThis(hardware);
  return hardware;
}

// Points to where the file makes the table that is to blame.
std::string PlacedRefusal(const JobFile& file, const v1::PlanReport& report) {
  const std::string& table = report.refused_table();
  for (int index = 0; !table.empty() && index < file.spec.features_size(); ++index) {
    const v1::FeatureSpec& feature = file.spec.features(index);
    const std::string field = "features[" + std::to_string(index) + "].embedding";
    const auto names_table = [&](const std::string& columns) {
      if (feature.literal()) return columns == table;
      return std::ranges::count(ExpandRange(columns, field), table) > 0;
    };
    const std::string& named = feature.embedding().table();
    if (feature.has_embedding() &&
        (named.empty() ? std::ranges::any_of(feature.columns(), names_table) : named == table)) {
      return file.sources.ErrorAt(field, report.refusal()).what();
    }
  }
  return "tessera: " + report.refusal();
}

}  // namespace

ExitCode RunPlan(const Arguments& arguments) {
  const JobFile file = LoadJobFile(arguments.job_file, arguments.overrides);
  const v1::JobSpec job = NormalizeJob(file.spec);
  const Hardware hardware = DescribeHardware(arguments, job.parallel().replicas());
  const v1::PlanReport report = MakePlan(job, SampleData(job), hardware);
  if (arguments.json) {
    PrintJson(ToJson(report));
  } else if (report.has_plan()) {
    PrintResult(PlanText(report));
  }
  if (report.refusal().empty()) return ExitCode::kSuccess;
  PrintNote(Printable(PlacedRefusal(file, report)));
  return ExitCode::kFailure;
}

}  // namespace tessera
