// Checkpoints through the real CUDA device and NCCL groups, over the stand-ins of mock_gpu.h.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/pipeline/train/checkpoint/tiny_job.h"

namespace tessera {
namespace {

std::unique_ptr<Backend> ConnectGpu(const RendezvousOptions& options, const JobConfig& config) {
  return std::make_unique<Backend>(options, config, /*gpu_index=*/0);
}

TEST_CASE("through the CUDA interfaces, a job resumes to the state of an unbroken one") {
  TinyJob job(R"pb(
    parallel {
      replicas: 2
      sync_interval_batches: 4
      pipeline: SEMI_SYNC
      stash_gradients: true
      dense: SHARDED
    }
  )pb");
  job.places = 2;
  job.connect = ConnectGpu;
  const auto unbroken = NewFolder();
  job.Run(unbroken, 12);

  job.spec.mutable_checkpoint()->set_every_steps(2);
  job.snapshot_bytes = GENERATE(0, 1 << 30);
  const auto broken = NewFolder();
  CHECK(job.Run(broken, 7).checkpoints().latest().has_base_step());
  CHECK(job.Run(broken, 12).origin().resumed_step() == 7);
  CHECK((StateAt(broken, 12) == StateAt(unbroken, 12)));
}

TEST_CASE("a checkpoint of CPU workers is restored whole through the CUDA interfaces") {
  TinyJob job;
  const auto folder = NewFolder();
  job.Run(folder, 5);
  const std::string exported = ExportIn(folder);
  std::filesystem::remove_all(folder / "export");

  job.places = 3;
  job.connect = ConnectGpu;
  CHECK(job.Run(folder, 5).origin().resumed_step() == 5);
  CHECK((ExportIn(folder) == exported));
}

}  // namespace
}  // namespace tessera
