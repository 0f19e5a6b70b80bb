#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/train/backend.h"
#include "proto/assignment.pb.h"

namespace tessera {

// A whole job on a file of its own, through the real trainer. Its tables are cut by rows, cut by
// columns in fp16, and copied to every rank.
struct TinyJob {
  // `changes` is a JobSpec in text format, merged over the defaults.
  explicit TinyJob(const std::string& changes = "");

  // Runs up to `steps` in `folder`, and returns rank 0's last progress.
  v1::Progress Run(const std::filesystem::path& folder, int64_t steps) const;

  v1::JobSpec spec;
  int places = 1;  // Ranks in each replica.
  int64_t snapshot_bytes = 1 << 30;
  std::function<std::unique_ptr<Backend>(const RendezvousOptions&, const JobConfig&)> connect;
  std::function<void(const v1::Progress&)> on_report = [](const v1::Progress&) {};  // Rank 0's.
};

// A path that does not exist yet.
std::filesystem::path NewFolder();

// Every value in a checkpoint, by tensor and replica.
std::map<std::string, std::vector<float>> StateAt(const std::filesystem::path& folder,
                                                  int64_t step);

std::string ExportIn(const std::filesystem::path& folder);

}  // namespace tessera
