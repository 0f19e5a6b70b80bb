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
inline JobSubmitted SampleSubmission(const std::string& job_id, int worker_count) {
  JobSubmitted submission{
      .job_id = job_id, .worker_count = worker_count, .out_dir = "/out/" + job_id};
  v1::EmbeddingSpec& table = *submission.spec.add_features()->mutable_embedding();
  table.set_table("item");
  table.set_rows(100);
  table.set_dim(8);
  table.set_sharding(v1::EmbeddingSpec::GRID);
  return submission;
}

}  // namespace tessera
