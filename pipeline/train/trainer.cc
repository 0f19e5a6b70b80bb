#include "pipeline/train/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <memory>
#include <stdexcept>

#include "pipeline/data/postproc.h"
#include "pipeline/train/metrics.h"
#include "pipeline/train/shared_files.h"
#include "pipeline/train/weights_file.h"

namespace tessera {

RankTrainer::RankTrainer(const v1::Assignment& assignment, const JobConfig& config,
                         const Backend& backend, int reader_threads, JobControl& control)
    : assignment_(assignment),
      job_(assignment.spec()),
      config_(config),
      device_(backend.device()),
      groups_(backend.groups()),
      reader_threads_(reader_threads),
      control_(control),
      log_(assignment, control),
      train_data_(OpenSplit(Split::kTrain)),
      eval_data_(job_.data().eval().empty() ? std::nullopt
                                            : std::optional(OpenSplit(Split::kEval))),
      shard_(device_, config, groups_.peers),
      schedule_(ScheduleFor(config.pipeline, device_)),
      train_slots_(NewBatchSlots(schedule_.slots(), device_, shard_, config)),
      eval_slots_(NewBatchSlots(eval_data_ ? schedule_.slots() : 0, device_, shard_, config)),
      stages_(device_, groups_, config, shard_) {}

v1::Progress RankTrainer::Run() {
  const std::filesystem::path folder = assignment_.out_dir();
  RequireSharedFolder(folder, fmt::format("{}-{}", assignment_.job_id(), assignment_.generation()),
                      *groups_.control);
  Stream& stream = stages_.compute_stream();
  shard_.Initialize(device_, config_.seed, stream);
  if (!job_.init().weights().empty()) {
    LoadWeights(job_.init().weights(), shard_.StateDict(), device_, stream);
  }
  if (!Train()) return log_.progress();

  shard_.WithWholeModel(log_.progress().step(), stream, [&] {
    // The export comes first, so that a fault in the held-out data costs no training.
    if (job_.export_().enabled()) {
      log_.SetPhase(v1::Progress::EXPORTING);
      SaveWeights(folder / "export" / "model.safetensors", shard_.StateDict(), config_.topology,
                  device_, stream, *groups_.control);
    }
    if (Evaluate()) log_.SetPhase(v1::Progress::FINISHED);
  });
  return log_.progress();
}

Wishes RankTrainer::OwnWishes() const {
  const v1::SyncSchedule requested = control_.RequestedSyncSchedule();
  const int64_t interval = requested.revision() > 0 ? requested.interval_batches()
                                                    : job_.parallel().sync_interval_batches();
  return {.stop = control_.StopRequested(), .sync_schedule = {requested.revision(), interval}};
}

Dataset RankTrainer::OpenSplit(Split split) {
  Dataset dataset(job_, split);
  RequireSameRows(dataset.rows(), split == Split::kTrain ? "data.train" : "data.eval",
                  *groups_.control);
  return dataset;
}

BatchLoader RankTrainer::NewLoader(const Dataset& dataset, Pass pass, int64_t steps) {
  const ReadPlan plan = {.batch_size = config_.batch_size,
                         .end_step = steps,
                         .rank = config_.topology.rank,
                         .world_size = config_.topology.world_size(),
                         .shuffle = pass == Pass::kTrain && job_.data().shuffle(),
                         .seed = config_.seed,
                         .threads = reader_threads_};
  const auto reader = std::make_shared<BatchReader>(dataset, plan);
  const auto postproc = std::make_shared<Postproc>(dataset);
  const BatchSource source = {.read = [reader](Batch& batch) { reader->Next(batch); },
                              .preprocess = [postproc](Batch& batch) { postproc->Run(batch); },
                              .steps = steps,
                              .steps_per_pass = StepsPerPass(dataset),
                              .max_bad_rows = job_.data().max_bad_rows(),
                              .wishes = [this] { return OwnWishes(); }};
  return {source, shard_, config_.topology,
          pass == Pass::kTrain ? *groups_.sizes : *groups_.control};
}

int64_t RankTrainer::StepsPerPass(const Dataset& dataset) const {
  return (dataset.rows() + config_.batch_size - 1) / config_.batch_size;
}

int64_t RankTrainer::TotalSteps() const {
  const v1::TrainSpec& train = job_.train();
  int64_t steps = 0;
  if (train.epochs() == 0 ||
      __builtin_mul_overflow(train.epochs(), StepsPerPass(train_data_), &steps)) {
    steps = std::numeric_limits<int64_t>::max();
  }
  return train.max_steps() > 0 ? std::min(steps, train.max_steps()) : steps;
}

void RankTrainer::FinishTrainingStep(const BatchSlot& slot) {
  const float loss = *slot.results.data<float>();
  if (!std::isfinite(loss)) {
    throw std::runtime_error(
        fmt::format("the loss is {} at step {}. Lower the learning rates, or scale the dense "
                    "features with log1p or standardize.",
                    std::isnan(loss) ? "NaN" : "infinite", slot.step + 1));
  }
  if (shard_.sync) log_.SetSyncs(slot.step, slot.sync_schedule, shard_.sync->stats());
  log_.AddStep(slot.totals, loss);
  if (slot.step + 1 == std::min(config_.trace_steps, TotalSteps())) {
    const int rank = config_.topology.rank;
    const std::filesystem::path folder = assignment_.out_dir();
    stages_.trace().Write(folder / fmt::format("trace-rank-{}.json", rank), rank);
  }
}

bool RankTrainer::Train() {
  const int64_t total_steps = TotalSteps();
  const int64_t eval_every = job_.train().eval_every_steps();
  log_.StartTraining(total_steps);
  StepLoop loop(stages_, Pass::kTrain, schedule_, NewLoader(train_data_, Pass::kTrain, total_steps),
                train_slots_, [this](const BatchSlot& slot) { FinishTrainingStep(slot); });
  for (int64_t step = 1; loop.Step(); ++step) {
    if (!eval_data_ || eval_every == 0 || step % eval_every != 0 || step == total_steps) continue;
    loop.Drain();
    // A stop that cuts this short reaches training's own loader within a few steps.
    shard_.WithWholeModel(step, stages_.compute_stream(), [this] { Evaluate(); });
    log_.SetPhase(v1::Progress::TRAINING);
  }
  return log_.progress().step() == total_steps;
}

bool RankTrainer::Evaluate() {
  if (!eval_data_) return true;
  log_.SetPhase(v1::Progress::EVALUATING);
  const int64_t steps = StepsPerPass(*eval_data_);
  BinaryMetrics metrics;
  const auto add_scores = [&metrics](const BatchSlot& slot) {
    const Batch& batch = slot.batch;
    metrics.Add({slot.results.data<float>(), batch.labels.size()}, batch.labels, batch.weights);
  };
  StepLoop loop(stages_, Pass::kScore, schedule_, NewLoader(*eval_data_, Pass::kScore, steps),
                eval_slots_, add_scores);
  int64_t steps_done = 0;
  while (loop.Step()) {
    ++steps_done;
  }
  if (steps_done < steps) return false;
  log_.SetEvaluation(metrics.Reduce(*groups_.control));
  return true;
}

}  // namespace tessera
