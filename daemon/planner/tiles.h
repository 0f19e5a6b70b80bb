#pragma once

// A table's cut, and its tiles as the cost and memory models see them.

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "daemon/planner/workload.h"

namespace tessera {

// Every sharding is a list of column slices, each cut in rows over its owners.
struct TableCut {
  Cut cut = Cut::kAuto;
  std::vector<std::vector<int>> slices;  // Empty if it is kDataParallel.
  std::string reason;
};

struct TileLoad {
  const TableLoad& table;
  int64_t row_begin = 0;
  int64_t row_end = 0;
  int32_t column_begin = 0;
  int32_t column_end = 0;
  int place = 0;

  int64_t rows() const { return row_end - row_begin; }
  int32_t width() const { return column_end - column_begin; }

  // Its part of the table's ids.
  double IdShare() const { return ShareOf(table.skew.of_ids); }
  // How many of its rows so many samples touch.
  double RowsTouchedBy(double samples) const {
    const double in_table = table.skew.DistinctAmong(samples * table.ids, table.rows);
    return std::min<double>(rows(), in_table * ShareOf(table.skew.of_distinct));
  }

  // The rest is between it and one rank that has so many samples.

  // The ids that the rank's sequences send it, each once.
  double DistinctIds(double samples) const {
    if (table.positions == 0) return 0;
    const double in_table = table.DistinctSequenceIds(samples);
    return std::min<double>(rows(), in_table * ShareOf(table.skew.of_distinct));
  }
  // Those, and the ids of pooled features.
  double Ids(double samples) const {
    return samples * (table.ids - table.sequence_ids) * IdShare() + DistinctIds(samples);
  }
  double MessageBytes(double samples) const {
    const double weights = table.weighted_ids > 0 ? samples * table.weighted_ids * IdShare() : 0;
    return kIdBytes * (samples * table.pooled_features + Ids(samples)) + kFloatBytes * weights;
  }
  // What it sends back: sums, and the rows of distinct ids.
  double SumBytes(double samples) const {
    return kFloatBytes * width() * samples * table.pooled_features;
  }
  double ReturnedBytes(double samples) const {
    return SumBytes(samples) + kFloatBytes * width() * DistinctIds(samples);
  }

 private:
  double ShareOf(const RowSpread& spread) const {
    const double all = table.rows;
    return spread.ShareBefore(row_end / all) - spread.ShareBefore(row_begin / all);
  }
};

inline TileLoad WholeOf(const TableLoad& table, int place = 0) {
  return {table, 0, table.rows, 0, table.dim, place};
}

// Where part `index` begins when `size` is cut into `parts` that differ by at most one.
inline int64_t CutPoint(int64_t size, int64_t parts, int64_t index) {
  return size / parts * index + std::min(index, size % parts);
}

// The tile of one owner of one slice. It is empty where the rows have run out.
inline TileLoad TileOf(const TableLoad& table, const TableCut& cut, size_t slice, size_t block) {
  const int64_t slices = std::ssize(cut.slices);
  const std::vector<int>& owners = cut.slices[slice];
  return {table,
          CutPoint(table.rows, std::ssize(owners), block),
          CutPoint(table.rows, std::ssize(owners), block + 1),
          static_cast<int32_t>(CutPoint(table.dim, slices, slice)),
          static_cast<int32_t>(CutPoint(table.dim, slices, slice + 1)),
          owners[block]};
}

template <typename Visit>
void ForEachTile(const TableLoad& table, const TableCut& cut, Visit visit) {
  for (size_t slice = 0; slice < cut.slices.size(); ++slice) {
    for (size_t block = 0; block < cut.slices[slice].size(); ++block) {
      visit(TileOf(table, cut, slice, block));
    }
  }
}

// A figure for each value of an enum that ends in kCount.
template <typename Part>
struct Amounts {
  std::array<double, static_cast<size_t>(Part::kCount)> values{};

  double& operator[](Part part) { return values[static_cast<size_t>(part)]; }
  double operator[](Part part) const { return values[static_cast<size_t>(part)]; }
  double Sum() const { return std::accumulate(values.begin(), values.end(), 0.0); }

  Amounts& operator+=(const Amounts& other) {
    for (size_t part = 0; part < values.size(); ++part) {
      values[part] += other.values[part];
    }
    return *this;
  }
};

// What a tile costs every place of a replica, and its owner on top of that.
template <typename Amount>
struct Charge {
  Amount everyone;
  Amount owner;
};

}  // namespace tessera
