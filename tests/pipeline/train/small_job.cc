#include "tests/pipeline/train/small_job.h"

#include <algorithm>
#include <memory>

#include "pipeline/train/step_loop.h"
#include "tests/pipeline/random_jobs.h"

namespace tessera {
namespace {

constexpr int64_t kRankBatch = 5;
constexpr int32_t kDim = 8;
constexpr int64_t kScoringSteps = 5;

JobConfig Configure(const SmallJob& job, int rank, int world_size) {
  std::mt19937_64 random(11);
  Tiling tiling = RandomTiling(random, world_size, kDim);
  // Whatever else was drawn, every kind of collective has work to do.
  TiledTable copied = {.name = "copied", .rows = 9, .dim = kDim, .replicated = true};
  TiledTable cut = {.name = "cut", .rows = 4 * int64_t{world_size}, .dim = kDim};
  for (int owner = 0; owner < world_size; ++owner) {
    copied.tiles.push_back({0, copied.rows, 0, kDim, owner});
    cut.tiles.push_back({4 * owner, 4 * owner + 4, 0, kDim, owner});
  }
  for (const TiledTable& table : {copied, cut}) {
    tiling.features.push_back({static_cast<int32_t>(tiling.tables.size())});
    tiling.tables.push_back(table);
  }
  const OptimizerConfig optimizer = {job.optimizer, 0.05, 1e-8, 0.9, 0.999};
  return {.rank = rank,
          .tiling = tiling,
          .model = {3, std::ssize(tiling.features), {17, kDim}, {12, 1}, job.cross_layers, 3},
          .operand_dtype = job.operand_dtype,
          .sparse_optimizer = optimizer,
          .dense_optimizer = optimizer,
          .batch_size = world_size * kRankBatch};
}

BatchSource RandomBatches(const JobConfig& config, int64_t steps, int64_t stop_at) {
  const auto next_step = std::make_shared<int64_t>(0);
  const auto read = [&config, next_step](Batch& batch) {
    const int64_t step = (*next_step)++;
    std::mt19937_64 random(step * config.tiling.world_size + config.rank);
    batch.size = (step + 3 * config.rank + 1) % (kRankBatch + 1);
    batch.sparse = RandomBags(random, config.tiling, batch.size);
    batch.dense.resize(batch.size * config.model.dense_features);
    batch.labels.resize(batch.size);
    batch.weights.assign(batch.size, 1);
    std::ranges::generate(batch.dense, [&] { return RandomBetween(random, -9, 9) / 9.0F; });
    std::ranges::generate(batch.labels, [&] { return RandomBetween(random, 0, 1); });
  };
  return {.read = read, .steps = steps, .stop_requested = [=] { return *next_step > stop_at; }};
}

// Every device of the tests keeps its memory on the host.
std::vector<float> WeightsOf(const Shard& shard) {
  std::vector<float> weights;
  for (const ShardedTensor& tensor : shard.StateDict()) {
    for (const auto& [tile, data] : tensor.parts) {
      if (data == nullptr) continue;
      const auto* first = static_cast<const float*>(data);
      weights.insert(weights.end(), first, first + tile.rows() * tile.width());
    }
  }
  return weights;
}

}  // namespace

SmallJobResult TrainSmallJob(const SmallJob& job, Backend& backend, const Groups& groups,
                             const std::function<void()>& after_each_step) {
  Device& device = backend.device();
  const JobConfig config = Configure(job, groups.control->rank(), groups.control->size());
  const Schedule schedule = ScheduleFor(job.is_pipelined, device);
  Shard shard(device, config);
  std::vector<BatchSlot> slots = NewBatchSlots(schedule.slots(), device, shard, config);
  std::vector<BatchSlot> scoring_slots = NewBatchSlots(schedule.slots(), device, shard, config);
  Stages stages(device, groups, config, shard);
  shard.Initialize(device, config.seed, stages.compute_stream());

  SmallJobResult result;
  const int64_t stop_at = config.rank == 1 ? job.rank_1_stops_at : job.steps;
  const BatchLoader loader(RandomBatches(config, job.steps, stop_at), shard.route, *groups.sizes);
  StepLoop loop(stages, Pass::kTrain, schedule, loader, slots, [&](const BatchSlot& slot) {
    result.losses.push_back(*slot.results.data<float>());
    after_each_step();
  });
  for (int64_t step = 1; loop.Step(); ++step) {
    if (job.score_every == 0 || step % job.score_every != 0) continue;
    loop.Drain();
    const BatchLoader held_out(RandomBatches(config, kScoringSteps, kScoringSteps), shard.route,
                               *groups.control);
    StepLoop scoring(stages, Pass::kScore, schedule, held_out, scoring_slots, [](const auto&) {});
    while (scoring.Step()) {
    }
  }
  result.weights = WeightsOf(shard);
  backend.Leave();
  return result;
}

}  // namespace tessera
