#pragma once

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

// A job with one table, which is cut as a grid.
inline JobSubmitted SampleSubmission(const std::string& job_id, int worker_count,
                                     int replicas = 1) {
  JobSubmitted submission{
      .job_id = job_id, .worker_count = worker_count, .out_dir = "/out/" + job_id};
  submission.spec.mutable_train()->set_batch_size(8);
  submission.spec.mutable_parallel()->set_replicas(replicas);
  submission.spec.mutable_parallel()->set_sync_interval_batches(1);
  v1::FeatureSpec& feature = *submission.spec.add_features();
  feature.add_columns("item");
  v1::EmbeddingSpec& table = *feature.mutable_embedding();
  table.set_table("item");
  table.set_rows(100);
  table.set_dim(8);
  table.set_sharding(v1::EmbeddingSpec::GRID);
  return submission;
}

}  // namespace tessera
