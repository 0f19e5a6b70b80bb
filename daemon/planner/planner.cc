#include "daemon/planner/planner.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tessera {
namespace {

using Embedding = v1::EmbeddingSpec;
using Ranks = std::vector<int>;

// Where part `index` begins when `size` is cut into `parts` that differ by at most one.
int64_t CutPoint(int64_t size, int64_t parts, int64_t index) {
  return size / parts * index + std::min(index, size % parts);
}

// A double, because a job may ask for more than 2^63 bytes.
double BytesWithState(const TableSchema& table, const v1::OptimizerSpec& optimizer) {
  const double dim = table.dim;
  double row_bytes = dim * (table.dtype == Embedding::FP32 ? 4 : 2);
  if (optimizer.has_rowwise_adagrad()) row_bytes += 4;
  if (optimizer.has_adagrad()) row_bytes += 4 * dim;
  if (optimizer.has_adam()) row_bytes += 8 * dim;
  return row_bytes * static_cast<double>(table.rows);
}

// A table's part of all tables' bytes, and of all their lookup work.
struct Share {
  double bytes = 0;
  double work = 0;

  double Load() const { return bytes + work; }
};

std::vector<Share> SharesOf(const JobSchema& schema, const v1::OptimizerSpec& optimizer) {
  std::vector<Share> shares(schema.tables.size());
  Share total;
  for (size_t table = 0; table < shares.size(); ++table) {
    shares[table].bytes = BytesWithState(schema.tables[table], optimizer);
    total.bytes += shares[table].bytes;
  }
  for (const SparseFeatureSchema& feature : schema.sparse) {
    shares[feature.table].work += schema.tables[feature.table].dim;
    total.work += schema.tables[feature.table].dim;
  }
  for (Share& share : shares) {
    share.bytes /= total.bytes;
    share.work /= total.work;
  }
  return shares;
}

// Places tables one at a time, each on the workers that hold least so far.
class Placer {
 public:
  explicit Placer(std::span<const int> workers_per_host) {
    for (const int workers : workers_per_host) {
      Ranks& host = hosts_.emplace_back();
      for (int worker = 0; worker < workers; ++worker) {
        host.push_back(world_size());
        all_ranks_.push_back(world_size());
      }
    }
    loads_.resize(all_ranks_.size());
  }

  int world_size() const { return static_cast<int>(all_ranks_.size()); }

  v1::TablePlan Place(const TableSchema& table, const Share& share) {
    v1::TablePlan plan;
    plan.set_name(table.name);
    plan.set_sharding(table.sharding == Embedding::AUTO ? Choose(table, share) : table.sharding);
    if (plan.sharding() == Embedding::DATA_PARALLEL) {
      plan.set_replicated(true);
      for (const int rank : all_ranks_)
        AddRowBlocks(table.rows, 0, table.dim, {rank}, plan);
      return plan;
    }

    const std::vector<Ranks> slices = OwnersOfSlices(plan.sharding(), table.dim, share.Load());
    const int64_t count = std::ssize(slices);
    for (int64_t slice = 0; slice < count; ++slice) {
      const Ranks& owners = slices[slice];
      AddRowBlocks(table.rows, CutPoint(table.dim, count, slice),
                   CutPoint(table.dim, count, slice + 1), owners, plan);
      for (const int rank : owners)
        loads_[rank] += share.Load() / (count * std::ssize(owners));
    }
    return plan;
  }

 private:
  Embedding::Sharding Choose(const TableSchema& table, const Share& share) const {
    // The margin keeps rounding from cutting one of W equal tables.
    const bool exceeds_fair_share = share.bytes * world_size() > 1.001;
    return exceeds_fair_share && table.rows >= world_size() ? Embedding::ROW_WISE
                                                            : Embedding::TABLE_WISE;
  }

  // Every sharding is a list of column slices, each cut in rows over its owners.
  std::vector<Ranks> OwnersOfSlices(Embedding::Sharding sharding, int dim, double load) const {
    switch (sharding) {
      case Embedding::TABLE_WISE:
        return Lightest(Singly(all_ranks_), 1, load);
      case Embedding::ROW_WISE:
        return {all_ranks_};
      case Embedding::COLUMN_WISE:
        return Lightest(Singly(all_ranks_), dim, load);
      case Embedding::TABLE_ROW_WISE:
        return {HostToCutOver(load)};
      case Embedding::TABLE_COLUMN_WISE:
        return Lightest(Singly(HostToCutOver(load)), dim, load);
      case Embedding::GRID:
        return Lightest(hosts_, dim, load);
      default:
        throw std::invalid_argument("the planner needs a normalized job");
    }
  }

  // A host with one worker could not cut the table, so it is the last resort.
  Ranks HostToCutOver(double load) const {
    std::vector<Ranks> hosts = hosts_;
    std::erase_if(hosts, [](const Ranks& host) { return host.size() == 1; });
    return Lightest(hosts.empty() ? hosts_ : hosts, 1, load).front();
  }

  // Up to `count` of the groups, in rank order: those whose workers would hold least on average
  // after taking their part of `load`.
  std::vector<Ranks> Lightest(const std::vector<Ranks>& groups, size_t count, double load) const {
    count = std::min(count, groups.size());
    std::vector<std::pair<double, size_t>> mean_loads;
    mean_loads.reserve(groups.size());
    for (size_t group = 0; group < groups.size(); ++group) {
      double sum = load / count;
      for (const int rank : groups[group])
        sum += loads_[rank];
      mean_loads.emplace_back(sum / groups[group].size(), group);
    }
    std::ranges::partial_sort(mean_loads, mean_loads.begin() + count);

    std::vector<Ranks> lightest;
    lightest.reserve(count);
    for (size_t i = 0; i < count; ++i)
      lightest.push_back(groups[mean_loads[i].second]);
    std::ranges::sort(lightest);
    return lightest;
  }

  static std::vector<Ranks> Singly(const Ranks& ranks) {
    std::vector<Ranks> groups;
    groups.reserve(ranks.size());
    for (const int rank : ranks)
      groups.push_back({rank});
    return groups;
  }

  static void AddRowBlocks(int64_t rows, int column_begin, int column_end, const Ranks& owners,
                           v1::TablePlan& plan) {
    const int64_t blocks = std::ssize(owners);
    for (int64_t block = 0; block < blocks; ++block) {
      v1::Tile& tile = *plan.add_tiles();
      tile.set_row_begin(CutPoint(rows, blocks, block));
      tile.set_row_end(CutPoint(rows, blocks, block + 1));
      tile.set_column_begin(column_begin);
      tile.set_column_end(column_end);
      tile.set_rank(owners[block]);
    }
  }

  std::vector<Ranks> hosts_;
  Ranks all_ranks_;
  std::vector<double> loads_;  // By rank.
};

}  // namespace

v1::Plan MakePlan(const JobSchema& schema, const v1::OptimizerSpec& sparse_optimizer,
                  std::span<const int> workers_per_host) {
  if (workers_per_host.empty() || std::ranges::min(workers_per_host) < 1) {
    throw std::invalid_argument("a plan needs at least one host, and a worker on each");
  }
  const std::vector<Share> shares = SharesOf(schema, sparse_optimizer);
  std::vector<int> heaviest_first(shares.size());
  std::iota(heaviest_first.begin(), heaviest_first.end(), 0);
  std::ranges::stable_sort(heaviest_first, std::greater(),
                           [&](int table) { return shares[table].Load(); });

  Placer placer(workers_per_host);
  v1::Plan plan;
  plan.set_world_size(placer.world_size());
  for (size_t table = 0; table < shares.size(); ++table)
    plan.add_tables();
  for (const int table : heaviest_first) {
    *plan.mutable_tables(table) = placer.Place(schema.tables[table], shares[table]);
  }
  return plan;
}

}  // namespace tessera
