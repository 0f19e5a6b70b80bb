#pragma once

// What the planner knows of a job's data.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tessera {

// Where in a table its ids fall. It is kept as quantiles, which resolve a single hot row as well as
// a flat stretch.
class RowSpread {
 public:
  // Even.
  RowSpread() = default;
  // `sorted` rises, and is not empty.
  RowSpread(std::span<const int64_t> sorted, int64_t table_rows);

  // The share that falls before this fraction of the rows.
  double ShareBefore(double fraction) const;
  // The fraction of the rows that lies between the first id and the last.
  double extent() const { return quantiles_.back() - quantiles_.front(); }

 private:
  // Rising fractions of the rows, with equal shares between neighbours.
  std::vector<double> quantiles_ = {0, 1};
};

// How a table's ids repeat. The default is ids that are drawn evenly.
struct IdSkew {
  // Of `ids` in the sample, `distinct` differed, and that count grew as ids^`growth`.
  double ids = 1;
  double distinct = 1;
  double growth = 1;
  RowSpread of_ids;
  RowSpread of_distinct;

  // How many rows of the table `count` ids touch.
  double DistinctAmong(double count, int64_t table_rows) const;
};

// `ids` are in the order in which they were read.
IdSkew SkewOf(std::vector<int64_t> ids, int64_t table_rows);

// What decides a reader's memory. Bytes are those of decoded rows, over all ranks.
struct ReaderShape {
  double rows = 0;
  // All of the data, if it is small enough for every rank to keep.
  double resident_bytes = 0;
  // One window of each lane is held at a time.
  int lanes = 1;
  double window_bytes = 0;
  // For each rank that reads on several threads.
  double read_ahead_bytes = 0;
};

struct DataProfile {
  // If 0, the rest is empty and the planner uses defaults.
  int64_t sampled_rows = 0;
  std::string why_not_sampled;
  std::vector<double> bag_lengths;  // The mean, for each of JobSchema::sparse.
  std::vector<IdSkew> tables;       // For each of JobSchema::tables.
  ReaderShape train;
  ReaderShape eval;
};

}  // namespace tessera
