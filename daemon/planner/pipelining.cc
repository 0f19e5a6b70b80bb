#include "daemon/planner/pipelining.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "proto/postproc_graph.h"

namespace tessera {
namespace {

void AddObstacle(v1::FeaturePlan& feature, const std::string& module, const std::string& why,
                 const std::string& remedy) {
  v1::Obstacle& obstacle = *feature.add_obstacles();
  obstacle.set_module(module);
  obstacle.set_why(why);
  obstacle.set_remedy(remedy);
}

// Modules with trained weights run last, and top_k last of those.
const std::string& TrainedModuleOf(const SparseFeatureSchema& feature) {
  return feature.modules.back();
}

// `latest` is the feature of the same table that decides its timing.
void BlameTrainedWeights(const SparseFeatureSchema& own, const SparseFeatureSchema& latest,
                         bool is_semi_sync, v1::FeaturePlan& feature) {
  const v1::Timing timing = TimingOf(latest.spec);
  const bool is_own = TimingOf(own.spec) == timing;
  const std::string& other = latest.spec.columns(0);
  const std::string own_table = fmt::format("give {} a table of its own.", feature.name());
  if (timing == v1::TIMING_IN_STEP && is_own) {
    AddObstacle(feature, TrainedModuleOf(own),
                "it picks ids by trained weights, which the step before still changes.",
                "use truncate in place of top_k, or keep all ids.");
  } else if (timing == v1::TIMING_IN_STEP) {
    AddObstacle(feature, TrainedModuleOf(latest),
                fmt::format("it picks the ids of {} in the step, and all ids of table {} travel "
                            "together.",
                            other, feature.table()),
                own_table);
  } else if (timing == v1::TIMING_LOOKUP_IN_STEP && is_semi_sync && is_own) {
    AddObstacle(feature, TrainedModuleOf(own),
                "its weights are trained and must not be stale, so the ids travel early but the "
                "lookup stays in the step.",
                "take the weights from a column of the data, or leave them out.");
  } else if (timing == v1::TIMING_LOOKUP_IN_STEP && is_semi_sync) {
    AddObstacle(feature, TrainedModuleOf(latest),
                fmt::format("it trains the weights of {}, so the ids travel early but the lookup "
                            "of table {} stays in the step.",
                            other, feature.table()),
                own_table);
  }
}

// Empty if it has none but those with trained weights.
std::string PreprocessingOf(const SparseFeatureSchema& feature) {
  const auto trained = std::ranges::count_if(feature.spec.transforms(), [](const auto& transform) {
    return transform.has_position_weights() || transform.has_time_decay() || transform.has_top_k();
  });
  return std::ssize(feature.modules) > trained ? feature.modules.front() : "";
}

// Empty if the job has no module without trained weights.
std::string AnyPreprocessing(const v1::JobSpec& job) {
  for (const PostprocGraph::Module& module : ResolvePostproc(job).modules) {
    if (!IsTrained(module.transform)) return module.name;
  }
  return "";
}

void BlamePreprocessing(const SparseFeatureSchema& own, const std::string& any_module,
                        v1::FeaturePlan& feature) {
  const std::string module = PreprocessingOf(own);
  AddObstacle(feature, module.empty() ? any_module : module,
              module.empty() ? "parallel.pipeline_postproc is false, so other features are "
                               "preprocessed in the step, and all ids share one exchange."
                             : "parallel.pipeline_postproc is false, so it runs in the step.",
              "set parallel.pipeline_postproc to true, which gives the same result.");
}

}  // namespace

v1::Timing TimingOf(const v1::FeatureSpec& feature) {
  v1::Timing timing = v1::TIMING_AHEAD;
  for (const v1::Transform& transform : feature.transforms()) {
    if (transform.has_top_k()) return v1::TIMING_IN_STEP;
    if (transform.has_position_weights() || transform.has_time_decay()) {
      timing = v1::TIMING_LOOKUP_IN_STEP;
    }
  }
  return timing;
}

bool PreparesInStep(const v1::JobSpec& job, const JobSchema& schema) {
  return !job.parallel().pipeline_postproc() && schema.has_postproc;
}

void PlanPipelining(const v1::JobSpec& job, const JobSchema& schema, v1::Plan& plan) {
  std::vector<const SparseFeatureSchema*> latest_of_table(schema.tables.size());
  for (const SparseFeatureSchema& feature : schema.sparse) {
    v1::TablePlan& table = *plan.mutable_tables(feature.table);
    if (TimingOf(feature.spec) <= table.timing()) continue;
    table.set_timing(TimingOf(feature.spec));
    latest_of_table[feature.table] = &feature;
  }
  plan.set_prepares_in_step(PreparesInStep(job, schema));

  const v1::ParallelSpec::Pipeline pipeline = job.parallel().pipeline();
  const std::string any_module = AnyPreprocessing(job);
  for (const SparseFeatureSchema& own : schema.sparse) {
    const v1::TablePlan& table = plan.tables(own.table);
    v1::FeaturePlan& feature = *plan.add_features();
    feature.set_name(own.spec.columns(0));
    feature.set_table(table.name());
    feature.set_pipelined(pipeline != v1::ParallelSpec::BASE && !plan.prepares_in_step() &&
                          table.timing() != v1::TIMING_IN_STEP);
    BlameTrainedWeights(own, *latest_of_table[own.table], pipeline == v1::ParallelSpec::SEMI_SYNC,
                        feature);
    if (plan.prepares_in_step()) BlamePreprocessing(own, any_module, feature);
    if (pipeline == v1::ParallelSpec::BASE) {
      AddObstacle(feature, "", "parallel.pipeline is base, which runs one batch at a time.",
                  "set parallel.pipeline to sparse_dist, which gives the same result.");
    }
  }
}

}  // namespace tessera
