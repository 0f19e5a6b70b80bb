#pragma once

#include <memory>
#include <string>

#include "daemon/coordinator/events.h"

namespace tessera {

inline constexpr char kTestVersion[] = "1.2.3";

// A CPU worker that was started without RANK. Its host has its launcher's name.
inline v1::WorkerIdentity SampleIdentity(const std::string& launcher, int pid) {
  v1::WorkerIdentity identity;
  identity.set_version(kTestVersion);
  identity.set_host(launcher);
  identity.set_launcher(launcher);
  identity.set_pid(pid);
  identity.mutable_device()->set_kind(v1::Device::CPU);
  return identity;
}

// One of a launch with two workers on each node.
inline v1::WorkerIdentity LaunchedIdentity(const std::string& launcher, int pid, int rank,
                                           int world_size) {
  v1::WorkerIdentity identity = SampleIdentity(launcher, pid);
  v1::Launch& launch = *identity.mutable_launch();
  launch.set_rendezvous("none@127.0.0.1:29500");
  launch.set_rank(rank);
  launch.set_local_rank(rank % 2);
  launch.set_group_rank(rank / 2);
  launch.set_world_size(world_size);
  launch.set_local_world_size(2);
  return identity;
}

// A job with one table, which is cut as a grid. It is not restarted.
inline v1::JobSpec SampleSpec(int replicas = 1) {
  v1::JobSpec spec;
  v1::ModelSpec::Dlrm& dlrm = *spec.mutable_model()->mutable_dlrm();
  dlrm.add_bottom(8);
  dlrm.add_top(2);
  dlrm.add_top(1);
  spec.mutable_train()->set_batch_size(8);
  spec.mutable_parallel()->set_replicas(replicas);
  spec.mutable_parallel()->set_sync_interval_batches(1);
  spec.mutable_parallel()->set_timeout_seconds(300);
  v1::FeatureSpec& feature = *spec.add_features();
  feature.add_columns("item");
  v1::EmbeddingSpec& table = *feature.mutable_embedding();
  table.set_table("item");
  table.set_rows(100);
  table.set_dim(8);
  table.set_sharding(v1::EmbeddingSpec::GRID);
  return spec;
}

inline JobSubmitted SampleSubmission(const std::string& job_id, int worker_count,
                                     const v1::JobSpec& spec = SampleSpec()) {
  JobSubmitted job{.bulk = {.spec = std::make_shared<const v1::JobSpec>(spec)}};
  job.submission.set_job_id(job_id);
  job.submission.set_worker_count(worker_count);
  job.submission.set_out_dir("/out/" + job_id);
  job.submission.set_replicas(spec.parallel().replicas());
  job.submission.set_sync_interval_batches(spec.parallel().sync_interval_batches());
  return job;
}

}  // namespace tessera
