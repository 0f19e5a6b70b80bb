#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "pipeline/data/dataset.h"

namespace tessera {

// Some rows of a column that has at most one value in each row.
struct ColumnValues {
  std::string name;
  std::vector<int16_t> is_present;  // For each row, 1 or 0.
  // Of the rows that have one.
  std::variant<std::vector<int64_t>, std::vector<uint64_t>, std::vector<float>, std::vector<double>,
               std::vector<std::string>>
      values;

  // Leaves no rows, and keeps the type.
  void Clear() {
    is_present.clear();
    std::visit([](auto& typed) { typed.clear(); }, values);
  }
};

// Reads the columns of ScoringInput::kept in the files' order, as they are. Failures are
// std::runtime_errors that name the file.
class KeptColumnReader {
 public:
  explicit KeptColumnReader(const Dataset& dataset);
  ~KeptColumnReader();

  // Without rows. A column has the type that it has in every file, or else holds text.
  std::vector<ColumnValues> EmptyColumns() const;

  // Appends the next `rows` rows to the first of `columns`, which began as EmptyColumns().
  void Append(int64_t rows, std::vector<ColumnValues>& columns);

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace tessera
