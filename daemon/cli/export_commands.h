#pragma once

// The commands that take a model out of a job, describe it and use it. They throw as those of
// commands.h do.

#include <cstdint>
#include <string>
#include <vector>

namespace tessera {

struct Arguments;
enum class ExitCode;

struct ExportFlags {
  std::string to;
  std::string table_dtype;  // Empty for the job's `export.table_dtype`.
};

struct InspectFlags {
  std::string path;
  bool verify = false;
};

struct PredictFlags {
  std::string model;
  std::vector<std::string> inputs;
  std::string to;
  std::vector<std::string> keep;
  std::string table;
  int64_t max_bad_rows = 0;
  // 0 if the flag was not given.
  int64_t batch_size = 0;
  int threads = 0;
  bool no_verify = false;
};

ExitCode RunExport(const Arguments& arguments);
ExitCode RunInspect(const Arguments& arguments);
// Turns this process into `tessera-worker predict`, and so returns only by throwing.
ExitCode RunPredict(const Arguments& arguments);

}  // namespace tessera
