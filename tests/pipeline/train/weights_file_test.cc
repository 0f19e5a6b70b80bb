#include "pipeline/train/weights_file.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>

#include "pipeline/train/backend.h"
#include "tests/pipeline/ranks.h"
#include "tests/pipeline/train/lazy_device.h"

namespace tessera {
namespace {

// The larger table passes through the host in two chunks, whose border falls inside tiles.
constexpr int64_t kRows = 700'001;
constexpr int32_t kDim = 7;

std::filesystem::path Scratch(const char* name) {
  return std::filesystem::path(std::getenv("TEST_TMPDIR")) / name;
}

std::string Contents(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

JobConfig JobOn(int rank, int size) {
  TiledTable large = {"large", kRows, kDim};
  TiledTable half = {"half", 5, kDim, Dtype::kBf16, /*replicated=*/true};
  for (int owner = 0; owner < size; ++owner) {
    const int64_t begin = kRows * owner / size;
    const int64_t end = kRows * (owner + 1) / size;
    large.tiles.push_back({begin, end, 0, size + 1, size - 1 - owner});
    large.tiles.push_back({begin, end, size + 1, kDim, owner});
    half.tiles.push_back({0, 5, 0, kDim, owner});
  }
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return {.topology = {rank, {ranks}},
          .tiling = {size, {half, large}, {{0}, {1}}},
          .model = {3, 2, {kDim}, {4, 1}},
          .batch_size = 1};
}

// Starts from `seed`, lets `change` have the model, and saves it.
void Save(const std::filesystem::path& path, int size, uint64_t seed,
          const std::function<void(Shard&, Device&, Stream&)>& change = nullptr) {
  RunRanks(size, [&](const RendezvousOptions& options) {
    JobConfig config = JobOn(options.rank, size);
    config.seed = seed;
    Backend backend(options, config,
                    std::make_unique<LazyDevice>(LazyDevice::Options{.lazy_roles = 15}));
    Device& device = backend.device();
    Shard shard(device, config, {});
    const auto stream = device.NewStream(StreamRole::kCompute);
    shard.Initialize(device, seed, *stream);
    if (change) change(shard, device, *stream);
    SaveWeights(path, shard.StateDict(), config.topology, device, *stream,
                *backend.groups().control);
    backend.Leave();
  });
}

TEST_CASE("a file does not depend on the tiling, and loads under another one") {
  Save(Scratch("one"), 1, 1);
  const std::string expected = Contents(Scratch("one"));
  Save(Scratch("three"), 3, 1);
  CHECK((Contents(Scratch("three")) == expected));
  Save(Scratch("other seed"), 1, 2);
  CHECK((Contents(Scratch("other seed")) != expected));
  Save(Scratch("loaded"), 2, 2, [](Shard& shard, Device& device, Stream& stream) {
    LoadWeights(Scratch("three"), shard.StateDict(), device, stream);
  });
  CHECK((Contents(Scratch("loaded")) == expected));
}

TEST_CASE("weights that are not finite do not replace a good file") {
  const std::filesystem::path path = Scratch("kept") / "model";
  Save(path, 1, 1);
  const std::string good = Contents(path);
  const auto spoil = [](Shard& shard, Device&, Stream&) { *shard.parameters.values(0) = NAN; };
  CHECK_THROWS_WITH(Save(path, 1, 1, spoil), Catch::Matchers::ContainsSubstring("dense_arch"));
  CHECK((Contents(path) == good));
  CHECK(std::distance(std::filesystem::directory_iterator(path.parent_path()), {}) == 1);
}

}  // namespace
}  // namespace tessera
