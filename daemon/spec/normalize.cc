#include "daemon/spec/normalize.h"

#include <fmt/format.h>
#include <glob.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <limits>
#include <string>
#include <system_error>
#include <utility>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/modules.h"
#include "daemon/spec/sections.h"

namespace tessera {
namespace {

constexpr size_t kMaxNameBytes = 255;
constexpr int64_t kMaxBatchSize = int64_t{1} << 26;
constexpr int64_t kMaxEpochs = 1'000'000'000;
constexpr int64_t kMaxSteps = 1'000'000'000'000;
constexpr int64_t kMaxTraceSteps = 100'000;
constexpr int64_t kMaxReplicas = 65'536;
constexpr double kDefaultTimeoutSeconds = 300;
constexpr char kWeightsField[] = "init.weights";

// Calls visit(path, field) for each of the job's data paths.
template <typename Visitor>
void ForEachDataPath(const v1::DataSpec& data, const Visitor& visit) {
  for (int index = 0; index < data.train_size(); ++index) {
    visit(data.train(index), ElementPath("data.train", index));
  }
  for (int index = 0; index < data.eval_size(); ++index) {
    visit(data.eval(index), ElementPath("data.eval", index));
  }
}

void CheckAbsolute(const std::string& path, const std::string& field) {
  if (path.empty()) throw SpecError(field, "the path is empty. Name a file, a folder or a glob.");
  if (path.starts_with('/')) return;
  throw SpecError(field, fmt::format("\"{}\" is not an absolute path, and workers do not share a "
                                     "working folder. Give a path that starts with /.",
                                     path));
}

void NormalizeData(v1::DataSpec& data) {
  if (data.train().empty()) {
    throw SpecError("data.train", "it is missing. List the files, folders or globs to train on.");
  }
  ForEachDataPath(data, CheckAbsolute);
  CheckCount("data.max_bad_rows", data.max_bad_rows(), 0, std::numeric_limits<int64_t>::max());
  if (!data.has_shuffle()) data.set_shuffle(true);
}

void NormalizeTrain(v1::TrainSpec& train, bool has_eval_data) {
  CheckCount("train.batch_size", train.batch_size(), 1, kMaxBatchSize);
  CheckCount("train.epochs", train.epochs(), 0, kMaxEpochs);
  CheckCount("train.max_steps", train.max_steps(), 0, kMaxSteps);
  CheckCount("train.eval_every_steps", train.eval_every_steps(), 0, kMaxSteps);
  CheckCount("train.trace_steps", train.trace_steps(), 0, kMaxTraceSteps);
  if (train.eval_every_steps() > 0 && !has_eval_data) {
    throw SpecError("train.eval_every_steps",
                    "there is no data to evaluate on. Add data.eval, or remove this field.");
  }
  if (train.epochs() == 0 && train.max_steps() == 0) train.set_epochs(1);
  if (train.dense_precision() == v1::TrainSpec::PRECISION_UNSPECIFIED) {
    train.set_dense_precision(v1::TrainSpec::FP32);
  }
}

void NormalizeParallel(v1::ParallelSpec& parallel) {
  if (parallel.pipeline() == v1::ParallelSpec::PIPELINE_UNSPECIFIED) {
    parallel.set_pipeline(v1::ParallelSpec::SPARSE_DIST);
  }
  if (parallel.timeout_seconds() == 0) parallel.set_timeout_seconds(kDefaultTimeoutSeconds);
  CheckNumber("parallel.timeout_seconds", parallel.timeout_seconds(), 0.001, 1e6);
  if (parallel.replicas() == 0) parallel.set_replicas(1);
  CheckCount("parallel.replicas", parallel.replicas(), 1, kMaxReplicas);
  if (parallel.replica_layout() == v1::ParallelSpec::REPLICA_LAYOUT_UNSPECIFIED) {
    parallel.set_replica_layout(v1::ParallelSpec::CONTIGUOUS);
  }
  if (!parallel.has_sync_interval_batches()) parallel.set_sync_interval_batches(1);
  CheckCount("parallel.sync_interval_batches", parallel.sync_interval_batches(), 0, kMaxSteps);
  if (!parallel.has_pipeline_postproc()) parallel.set_pipeline_postproc(true);
  CheckCount("parallel.start_batch", parallel.start_batch(), 0, kMaxSteps);
  if (parallel.pipeline() == v1::ParallelSpec::SEMI_SYNC) return;
  if (parallel.start_batch() > 0 || parallel.stash_gradients()) {
    throw SpecError(
        parallel.start_batch() > 0 ? "parallel.start_batch" : "parallel.stash_gradients",
        "only semi_sync uses it. Set parallel.pipeline to semi_sync, or remove it.");
  }
}

void SplitIntoOneColumnFeatures(v1::JobSpec& job) {
  google::protobuf::RepeatedPtrField<v1::FeatureSpec> features;
  for (v1::FeatureSpec& group : *job.mutable_features()) {
    google::protobuf::RepeatedPtrField<std::string> columns;
    columns.Swap(group.mutable_columns());
    for (const std::string& column : columns) {
      v1::FeatureSpec& feature = *features.Add();
      feature = group;
      feature.add_columns(column);
      if (feature.has_embedding() && feature.embedding().table().empty()) {
        feature.mutable_embedding()->set_table(column);
      }
    }
  }
  *job.mutable_features() = std::move(features);
}

bool GlobMatches(const std::string& pattern) {
  glob_t matches{};
  const int result = glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches);
  globfree(&matches);
  return result == 0;
}

void CheckReadable(const std::string& path, const std::string& field) {
  if (access(path.c_str(), R_OK) == 0) return;
  const int error = errno;
  if (error == ENOENT) {
    throw SpecError(field, fmt::format("nothing matches \"{}\". Correct the path; a relative one "
                                       "starts at the job file's folder.",
                                       path));
  }
  throw SpecError(field, fmt::format("cannot read \"{}\": {}. Correct the path or its permissions.",
                                     path, std::generic_category().message(error)));
}

// `example` is a file that would do.
void CheckFile(const std::string& path, const std::string& field, const char* example) {
  CheckReadable(path, field);
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored)) return;
  throw SpecError(field, fmt::format("\"{}\" is not a file. Name {}.", path, example));
}

}  // namespace

v1::JobSpec NormalizeJob(v1::JobSpec job) {
  CheckWellFormed(job, "");
  if (job.name().empty()) job.set_name("job");
  if (job.name().size() > kMaxNameBytes) {
    throw SpecError("name", fmt::format("it is {} bytes long. Use at most {}.", job.name().size(),
                                        kMaxNameBytes));
  }
  NormalizeData(*job.mutable_data());
  NormalizeColumns(job);
  ForEachVocabulary(job, CheckAbsolute);
  CheckModel(job);
  SplitIntoOneColumnFeatures(job);
  NormalizeTrain(*job.mutable_train(), !job.data().eval().empty());
  NormalizeParallel(*job.mutable_parallel());
  NormalizeOptimizers(*job.mutable_optimizer(), job.parallel().replicas());
  if (!job.init().weights().empty()) CheckAbsolute(job.init().weights(), kWeightsField);
  if (!job.export_().has_enabled()) job.mutable_export_()->set_enabled(true);
  return job;
}

void CheckInputsExist(const v1::JobSpec& job) {
  std::error_code ignored;
  ForEachDataPath(job.data(), [&](const std::string& path, const std::string& field) {
    if (std::filesystem::exists(path, ignored) || !GlobMatches(path)) CheckReadable(path, field);
  });
  v1::JobSpec copy = job;
  ForEachVocabulary(copy, [](const std::string& path, const std::string& field) {
    CheckFile(path, field, "a text file with one entry on each line");
  });
  if (job.init().weights().empty()) return;
  CheckFile(job.init().weights(), kWeightsField,
            "a safetensors file, such as a job's export/model.safetensors");
}

}  // namespace tessera
