#include "pipeline/train/checkpoint/start.h"

#include <chrono>
#include <stdexcept>

#include "pipeline/model/exported/exported_module.h"
#include "pipeline/model/model_tree.h"
#include "pipeline/train/checkpoint/input_digests.h"
#include "pipeline/train/checkpoint/resume.h"
#include "pipeline/train/checkpoint/warm_start.h"
#include "pipeline/train/read_roots.h"
#include "pipeline/train/weights_file.h"

namespace tessera {
namespace {

// Nothing that is done this way has a complaint to make: its failures are exceptions.
void AtOwnPace(const TrainerParts& parts, const std::function<void(const Headway&)>& work) {
  RunInLockstep(
      *parts.groups.control, parts.assignment.spec().parallel().timeout_seconds(),
      [&parts] { parts.stages.beat()("restore"); },
      [&work](const Headway& headway) {
        work(headway);
        return "";
      });
}

void Initialize(const TrainerParts& parts, const Headway& headway) {
  Stream& stream = parts.stages.compute_stream();
  parts.shard.Initialize(parts.device, parts.config.seed, stream);
  parts.shard.DrawTables(parts.device, stream);
  const v1::Assignment& assignment = parts.assignment;
  const std::string& weights = assignment.spec().init().weights();
  if (weights.empty()) return;
  RootsOf(assignment).CheckPath(weights);
  LoadWeights(weights, parts.shard.StateDict(), parts.device, stream, headway);
}

}  // namespace

v1::TrainingRecord DescribeJob(const TrainerParts& parts, const Dataset& train_data) {
  v1::TrainingRecord record;
  record.set_job_id(parts.assignment.job_id());
  record.set_generation(parts.assignment.generation());
  *record.mutable_spec() = parts.assignment.spec();
  const auto tree = ModelTreeOf(record.spec());
  if (ExportedProgramOf(*tree->architecture()) != ExportedProgramOf(*parts.config.model)) {
    throw std::runtime_error("model.exported.file changed while the job started. Submit it again.");
  }
  *record.mutable_model() = SerializeModel(*tree);
  record.set_train_rows(train_data.rows());
  AtOwnPace(parts, [&](const Headway& headway) {
    if (parts.config.topology.rank != 0) return;
    *record.mutable_plan() = parts.assignment.plan();
    DigestInputs(train_data.paths(), headway, record);
  });
  return record;
}

StartingPoint RestoreOrInitialize(const TrainerParts& parts, const v1::TrainingRecord& job,
                                  int64_t total_steps) {
  const auto began = std::chrono::steady_clock::now();
  StartingPoint start = Resume(parts, job, total_steps).value_or(StartingPoint{});
  v1::Origin& origin = *start.record.mutable_progress()->mutable_origin();
  if (!start.checkpoint) {
    if (job.spec().init().checkpoint().empty()) {
      AtOwnPace(parts, [&parts](const Headway& headway) { Initialize(parts, headway); });
      return start;
    }
    origin = StartWarm(parts);
  }
  origin.set_restore_seconds(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  return start;
}

}  // namespace tessera
