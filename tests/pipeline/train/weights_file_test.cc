#include "pipeline/train/weights_file.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <list>
#include <sstream>

#include "proto/job_spec.pb.h"
#include "proto/module_tree.pb.h"
#include "serializer/export_reader.h"
#include "tests/daemon/spec/scratch_folder.h"
#include "tests/pipeline/ranks.h"
#include "tests/pipeline/train/lazy_device.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Spread = ShardedTensor::Spread;

// The larger table passes through the host in two chunks, whose border falls inside tiles.
constexpr int64_t kRows = 150'001;
constexpr int64_t kDim = 7;

std::string Contents(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

// Exact in every float type.
float ValueAt(int64_t element) {
  return static_cast<float>(element * 37 % 251 - 125) / 8;
}

// One rank's part of a model that has every kind of spread.
class RankState {
 public:
  explicit RankState(const Topology& topology) : rank_(topology.rank) {
    const int places = static_cast<int>(topology.replica.size());
    ShardedTensor large = {
        {"large", {kRows, kDim}, Dtype::kFp32, kRows, kDim}, "a", Spread::kTiled};
    for (int place = 0; place < places; ++place) {
      const auto rows_of = [&](int share, int64_t begin, int64_t end) -> Tile {
        return {kRows * share / places, kRows * (share + 1) / places, begin, end,
                topology.replica[place]};
      };
      Add(rows_of(place, 0, places + 1), large);
      Add(rows_of(places - 1 - place, places + 1, kDim), large);
    }
    ShardedTensor half = {{"half", {5, kDim}, Dtype::kBf16, 5, kDim}, "b", Spread::kCopied};
    Add({0, 5, 0, kDim, rank_}, half);
    ShardedTensor split = {{"split", {3, 4}, Dtype::kFp32, 12}, "", Spread::kSplit};
    const int size = topology.world_size();
    for (const int rank : topology.everyone) {
      Add({12 * rank / size, 12 * (rank + 1) / size, 0, 1, rank}, split);
    }
    tensors = {half, large, split};
  }

  void Fill() {
    for (const ShardedTensor& tensor : tensors) {
      for (const ShardedTensor::Part& part : tensor.parts) {
        if (part.data != nullptr) Fill(tensor.info, part);
      }
    }
  }

  std::vector<ShardedTensor> tensors;

 private:
  void Add(const Tile& tile, ShardedTensor& tensor) {
    void* data = nullptr;
    if (tile.rank == rank_) data = memory_.emplace_back(tile.rows() * tile.width()).data();
    tensor.parts.push_back({tile, data});
  }

  static void Fill(const StateTensor& info, const ShardedTensor::Part& part) {
    const Tile& tile = part.tile;
    for (int64_t index = 0; index < tile.rows() * tile.width(); ++index) {
      const int64_t row = tile.row_begin + index / tile.width();
      const float value = ValueAt(row * info.columns + tile.column_begin + index % tile.width());
      if (info.dtype == Dtype::kFp32) {
        static_cast<float*>(part.data)[index] = value;
      } else {
        static_cast<Bf16*>(part.data)[index] = RoundNearest<Bf16>(value);
      }
    }
  }

  int rank_;
  std::list<std::vector<float>> memory_;
};

using Preparation = std::function<void(RankState&, Device&, Stream&)>;

void Filled(RankState& state, Device& /*device*/, Stream& /*stream*/) {
  state.Fill();
}

Preparation LoadedFrom(const fs::path& folder) {
  return [folder](RankState& state, Device& device, Stream& stream) {
    LoadWeights(folder / kExportWeightsName, state.tensors, device, stream, [] {});
  };
}

// Returns the weights' file.
std::string Save(const fs::path& folder, const std::vector<std::vector<int>>& replicas,
                 const Preparation& prepare,
                 v1::ExportSpec::TableDtype type = v1::ExportSpec::AS_TRAINED) {
  v1::JobSpec job;
  job.mutable_export_()->set_table_dtype(type);
  const v1::ModuleTree model;
  RunRanks(replicas.size() * replicas[0].size(), [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const std::unique_ptr<Communicator> everyone = rendezvous.NewGroup();
    const Topology topology(options.rank, replicas);
    LazyDevice device({.lazy_roles = 15});
    const auto stream = device.NewStream(StreamRole::kCompute);
    RankState state(topology);
    prepare(state, device, *stream);
    SaveExport(folder, state.tensors, {job, model}, topology, device, *stream, *everyone, [] {});
    rendezvous.Leave();
  });
  return Contents(folder / kExportWeightsName);
}

std::vector<float> ValuesOf(const fs::path& folder, const std::string& key) {
  const ExportReader reader(folder);
  const StoredRows& stored = reader.tensors().at(key);
  std::vector<std::byte> bytes(stored.rows * stored.row_bytes());
  reader.Read(stored, 0, bytes);
  std::vector<float> values(stored.rows * stored.columns);
  for (int64_t row = 0; row < stored.rows; ++row) {
    DecodeRow(stored.format, &bytes[row * stored.row_bytes()],
              std::span(values).subspan(row * stored.columns, stored.columns));
  }
  return values;
}

TEST_CASE("an export does not depend on the tiling, and loads under another one") {
  const ScratchFolder scratch;
  const fs::path one = scratch.path() / "one";
  const std::string expected = Save(one, {{0}}, Filled);
  for (const char* key : {"half", "large", "split"}) {
    int64_t element = 0;
    const auto is_next = [&element](float value) { return value == ValueAt(element++); };
    CHECK(std::ranges::all_of(ValuesOf(one, key), is_next));
  }
  CHECK((Save(scratch.path() / "three", {{0, 1, 2}}, Filled) == expected));
  CHECK((Save(scratch.path() / "replicas", {{0, 2}, {1, 3}}, Filled) == expected));
  CHECK((Save(scratch.path() / "loaded", {{0, 1}}, LoadedFrom(one)) == expected));
}

TEST_CASE("a quantized export loads as the values that it stands for") {
  const ScratchFolder scratch;
  for (const auto type : {v1::ExportSpec::INT8, v1::ExportSpec::INT4}) {
    Save(scratch.path() / "small", {{0}}, Filled, type);
    Save(scratch.path() / "loaded", {{0, 1}}, LoadedFrom(scratch.path() / "small"));
    CHECK((ValuesOf(scratch.path() / "loaded", "large") ==
           ValuesOf(scratch.path() / "small", "large")));
  }
}

TEST_CASE("weights that are not finite leave no export") {
  const ScratchFolder scratch;
  const auto spoil = [](RankState& state, Device&, Stream&) {
    static_cast<float*>(state.tensors.back().parts[0].data)[5] = NAN;
  };
  CHECK_THROWS_WITH(Save(scratch.path() / "export", {{0}}, spoil),
                    ContainsSubstring("\"split\" holds a value that is not finite"));
  CHECK(fs::is_empty(scratch.path()));
}

}  // namespace
}  // namespace tessera
