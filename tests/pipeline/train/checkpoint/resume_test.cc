#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <random>

#include "serializer/job_folder.h"
#include "tests/pipeline/train/checkpoint/tiny_job.h"
#include "tests/pipeline/train/lazy_device.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int64_t kSteps = 14;

template <typename T>
T OneOf(std::mt19937& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

std::string RandomChanges(std::mt19937& random) {
  std::string text = "optimizer { sparse { ";
  text += OneOf(random, {"sgd", "adagrad", "rowwise_adagrad", "adam"});
  text += " {} } } parallel { replicas: " + std::to_string(1 + random() % 3);
  text += " sync_interval_batches: " + std::to_string(OneOf(random, {0, 1, 4, 5}));
  text += OneOf(random, {"", " dense: SHARDED dense_unit_size: 20"});
  text += OneOf(random, {" pipeline: BASE", "", " pipeline: SEMI_SYNC stash_gradients: true",
                         " pipeline: SEMI_SYNC start_batch: 6 stash_gradients: true",
                         " pipeline: SEMI_SYNC"});
  return text + " }";
}

TEST_CASE("a job that stops and resumes anywhere ends in the state of an unbroken one") {
  std::mt19937 random(GENERATE(range(0, 8)));
  const std::string changes = RandomChanges(random);
  TinyJob job(changes);
  job.places = static_cast<int>(1 + random() % 2);
  const auto unbroken = NewFolder();
  const v1::Progress expected = job.Run(unbroken, kSteps);

  job.spec.mutable_checkpoint()->set_every_steps(2);
  job.snapshot_bytes = OneOf(random, {0, 1 << 30, 1 << 30});
  const LazyDevice::Options lazy = {.lazy_roles = random() % 32};
  job.connect = [&](const RendezvousOptions& options, const JobConfig& config) {
    return std::make_unique<Backend>(options, config, std::make_unique<LazyDevice>(lazy));
  };
  const int64_t stop = 3 + random() % 6;
  CAPTURE(changes, job.places, job.snapshot_bytes, stop);
  const auto broken = NewFolder();
  CHECK(job.Run(broken, stop).checkpoints().latest().has_base_step());
  const v1::Progress found = job.Run(broken, kSteps);

  CHECK(found.origin().resumed_step() == stop);
  CHECK(found.samples() == expected.samples());
  CHECK(found.sync().rows() == expected.sync().rows());
  CHECK((StateAt(broken, kSteps) == StateAt(unbroken, kSteps)));
  CHECK((ExportIn(broken) == ExportIn(unbroken)));
}

TEST_CASE("rows that a failed checkpoint would have held are in the next increment") {
  TinyJob job("checkpoint { every_steps: 2 }");
  job.snapshot_bytes = 0;
  const auto undisturbed = NewFolder();
  job.Run(undisturbed, 5);

  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  std::string error;
  job.on_report = [&](const v1::Progress& progress) {
    rlimit limit = usual;
    if (progress.step() == 4 && progress.phase() == v1::Progress::CHECKPOINTING)
      limit.rlim_cur = 500;
    setrlimit(RLIMIT_FSIZE, &limit);
    if (!progress.checkpoints().error().empty()) error = progress.checkpoints().error();
  };
  const auto folder = NewFolder();
  const v1::CheckpointProgress checkpoints = job.Run(folder, 5).checkpoints();

  CHECK_THAT(error, ContainsSubstring("step 4 was not saved") && ContainsSubstring("too large"));
  CHECK(checkpoints.failures() == 1);
  CHECK(checkpoints.error().empty());
  CHECK(checkpoints.latest().base_step() == 2);
  CHECK((StateAt(folder, 5) == StateAt(undisturbed, 5)));
}

TEST_CASE("a job whose last state cannot be saved exports, and then fails") {
  TinyJob job;
  const auto folder = NewFolder();
  job.on_report = [&](const v1::Progress& progress) {
    if (progress.phase() != v1::Progress::TRAINING) return;
    std::filesystem::remove(folder / "checkpoints");
    std::ofstream(folder / "checkpoints") << "in the way";
  };
  CHECK_THROWS_WITH(job.Run(folder, 3),
                    ContainsSubstring("trained to its end and wrote its export") &&
                        ContainsSubstring("step 3 was not saved"));
  CHECK_FALSE(ExportIn(folder).empty());
}

TEST_CASE("a warm start follows a vocabulary that grew, and refuses one that was reordered") {
  const std::string vocabulary = NewFolder().string() + ".txt";
  std::ofstream(vocabulary) << "4\n2\n";
  TinyJob job("optimizer { sparse { sgd { lr: 0.5 } } }");
  v1::FeatureSpec& genre = *job.spec.mutable_features(3);
  genre.add_transforms()->mutable_vocabulary()->set_file(vocabulary);
  const auto yesterday = NewFolder();
  job.Run(yesterday, 4);

  // Too small a rate to move any weight.
  job.spec.mutable_optimizer()->mutable_sparse()->mutable_sgd()->set_lr(1e-20);
  std::ofstream(vocabulary, std::ios::app) << "0\n1\n";
  const auto seeded = NewFolder();
  job.Run(seeded, 1);
  job.spec.mutable_init()->set_checkpoint(yesterday);
  job.places = 2;
  const auto today = NewFolder();
  CHECK(job.Run(today, 1).origin().warm_start().partly_loaded().contains("genre"));

  const auto row = [](const std::filesystem::path& folder, int64_t step, int64_t index) {
    const std::vector<float> table =
        StateAt(folder, step)
            .at("sparse_arch.embedding_bag_collection.embedding_bags.genre.weight of replica 0");
    return std::vector(table.begin() + 4 * index, table.begin() + 4 * index + 4);
  };
  CHECK(row(today, 1, 1) == row(yesterday, 4, 1));
  CHECK(row(today, 1, 4) == row(yesterday, 4, 2));
  CHECK(row(today, 1, 2) == row(seeded, 1, 2));
  CHECK(row(today, 1, 2) != row(yesterday, 4, 2));

  std::ofstream(vocabulary) << "2\n4\n";
  CHECK_THROWS_WITH(job.Run(NewFolder(), 1),
                    ContainsSubstring("table \"genre\"") && ContainsSubstring("vocabulary"));
}

TEST_CASE("a checkpoint whose base has gone is a full one") {
  TinyJob job("checkpoint { every_steps: 2 }");
  job.snapshot_bytes = 0;
  const auto folder = NewFolder();
  job.on_report = [&](const v1::Progress& progress) {
    if (progress.step() == 3) std::filesystem::remove_all(folder / "checkpoints" / "step-2");
  };
  CHECK_FALSE(job.Run(folder, 3).checkpoints().latest().has_base_step());
  CHECK_FALSE(StateAt(folder, 3).empty());
}

TEST_CASE("when all checkpoints are damaged, the job fails and leaves them in place") {
  const TinyJob job("checkpoint { every_steps: 2 }");
  const auto folder = NewFolder();
  job.Run(folder, 3);
  std::filesystem::resize_file(folder / "checkpoints" / "step-2" / "part-00000.safetensors", 100);
  for (int run = 0; run < 2; ++run) {
    CHECK_THROWS_WITH(job.Run(folder, 5), ContainsSubstring("no checkpoint in") &&
                                              ContainsSubstring("part-00000.safetensors"));
  }
  CHECK(ListCheckpoints(folder).size() == 2);
}

TEST_CASE("a job that ends before its checkpoint is refused") {
  const auto folder = NewFolder();
  TinyJob().Run(folder, 3);
  CHECK_THROWS_WITH(TinyJob().Run(folder, 2), ContainsSubstring("the job ends at step 2"));
}

}  // namespace
}  // namespace tessera
