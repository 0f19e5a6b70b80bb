#include "pipeline/embedding/replica_sync.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "pipeline/device/cpu_device.h"
#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

constexpr int32_t kDim = 4;
constexpr int64_t kRowBytes = 3 * kDim * sizeof(float);

// One of two replicas of a table, in which each touched row holds one value throughout.
class Replica {
 public:
  Replica(const RendezvousOptions& options, int64_t rows)
      : rendezvous_(options),
        group_(rendezvous_.NewGroup()),
        route_({.tables = {{.rows = rows,
                            .dim = kDim,
                            .tiles = {{0, rows, 0, kDim}},
                            .optimizer = {OptimizerKind::kAdam}}},
                .features = {{}}},
               0, 0),
        tables_(device_, route_, 1),
        sync(device_, tables_, {group_.get(), group_.get()}) {
    tables_.Initialize(nullptr);
    tables_.Draw(nullptr);
    sync.Initialize(nullptr);
  }

  ~Replica() { rendezvous_.Leave(); }

  void Touch(const std::vector<int64_t>& rows, float value) {
    for (const int64_t row : rows) {
      for (float* array : Arrays()) {
        std::fill_n(array + row * kDim, kDim, value);
      }
    }
    const std::array<int64_t, 2> offsets = {0, std::ssize(rows)};
    const Segment bag = {
        .offsets = offsets.data(), .ids = rows.data(), .bags = 1, .id_count = offsets[1]};
    sync.NoteUpdate({tables_.tiles(), {&bag, &bag, 1}}, nullptr);
  }

  // Its last weight, mean and mean square.
  std::array<float, 3> Row(int64_t row) const {
    const int64_t last = (row + 1) * kDim - 1;
    return {Arrays()[0][last], Arrays()[1][last], Arrays()[2][last]};
  }

  Stream& stream() { return *stream_; }

 private:
  std::array<float*, 3> Arrays() const {
    const TileView& tile = tables_.tiles().host[0];
    return {static_cast<float*>(tile.weights), tile.first_state, tile.second_state};
  }

  CpuDevice device_{1};
  std::unique_ptr<Stream> stream_ = device_.NewStream(StreamRole::kCompute);
  Rendezvous rendezvous_;
  std::unique_ptr<Communicator> group_;
  Route route_;
  LocalTables tables_;

 public:
  ReplicaSync sync;
};

using Row = std::array<float, 3>;

TEST_CASE("replicas that hold 1 and 3 both hold 2 after a sync, and only touched rows move") {
  std::array<std::vector<Row>, 2> rows;
  std::array<SyncStats, 2> stats;
  RunRanks(2, [&](const RendezvousOptions& options) {
    Replica replica(options, 100'000);
    std::vector<Row>& seen = rows[options.rank];
    seen.push_back(replica.Row(99'999));
    replica.Touch({7, 7}, options.rank == 0 ? 1 : 3);
    if (options.rank == 1) replica.Touch({99'999}, 8);
    replica.sync.WithAverage(0, replica.stream(), [&] { seen.push_back(replica.Row(7)); });
    seen.push_back(replica.Row(7));
    replica.sync.Sync(0, replica.stream());
    seen.push_back(replica.Row(7));
    seen.push_back(replica.Row(99'999));
    replica.sync.Sync(1, replica.stream());
    stats[options.rank] = replica.sync.stats();
  });
  for (int rank = 0; rank < 2; ++rank) {
    const float own = rank == 0 ? 1 : 3;
    CHECK(rows[rank][1] == Row{2, own, own});
    CHECK(rows[rank][2] == Row{own, own, own});
    CHECK(rows[rank][3] == Row{2, 2, 2});
    CHECK(rows[rank][4] == Row{(rows[rank][0][0] + 8) / 2, 4, 4});
    CHECK(stats[rank].syncs == 2);
    CHECK(stats[rank].rows == 2);
    CHECK(stats[rank].bytes == 2 * kRowBytes + (rank + 1) * 8);
  }
}

TEST_CASE("a tile that is touched nearly all over moves whole, in portions, without its ids") {
  constexpr int64_t kRows = 800'000;
  std::array<SyncStats, 2> stats;
  std::array<int64_t, 2> averaged = {};
  RunRanks(2, [&](const RendezvousOptions& options) {
    Replica replica(options, kRows);
    std::vector<int64_t> touched(kRows - 1000);
    std::iota(touched.begin(), touched.end(), 1000);
    replica.Touch(touched, options.rank == 0 ? 1 : 3);
    replica.sync.Sync(0, replica.stream());
    stats[options.rank] = replica.sync.stats();
    averaged[options.rank] =
        std::ranges::count(touched, Row{2, 2, 2}, [&](int64_t row) { return replica.Row(row); });
  });
  for (int rank = 0; rank < 2; ++rank) {
    CHECK(averaged[rank] == kRows - 1000);
    CHECK(stats[rank].rows == kRows);
    CHECK(stats[rank].bytes == kRows * kRowBytes);
    CHECK(stats[rank].squared_drift == (kRows - 1000) * kDim);
  }
}

}  // namespace
}  // namespace tessera
