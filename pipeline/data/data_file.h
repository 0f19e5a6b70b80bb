#pragma once

// The seam between file formats and everything else.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pipeline/data/cells.h"
#include "pipeline/data/input_file.h"
#include "pipeline/data/recipe.h"
#include "pipeline/data/row_range.h"

namespace tessera {

// A row of a text file with too few or too many cells.
struct RaggedRow {
  size_t row = 0;
  int64_t cells = 0;
  int64_t expected_cells = 0;
};

// Some rows of one block, numbered from 0.
class Selection {
 public:
  virtual ~Selection() = default;

  // Reads Recipe::columns[column]. Text in `cells` may point into this object.
  virtual void Read(size_t column, Cells& cells) = 0;
  // A row's number in its file, from 1.
  virtual int64_t PlaceOf(size_t row) const = 0;
  // Their cells read as empty.
  virtual std::span<const RaggedRow> ragged_rows() const = 0;
};

// A file that has been checked against a recipe and cut into blocks. It holds no descriptor, and
// threads may share it. Failures throw with the cause; callers add the path.
class DataFile {
 public:
  DataFile(std::string path, FileStamp stamp) : path_(std::move(path)), stamp_(stamp) {}
  virtual ~DataFile() = default;

  const std::string& path() const { return path_; }
  FileStamp stamp() const { return stamp_; }

  // None is empty.
  virtual std::vector<BlockSize> Blocks() const = 0;
  // What Selection::PlaceOf counts: "row" or "line".
  virtual std::string_view place_name() const = 0;
  // `ranges` count from the block's start, rise, and are not empty. `input` is this file, and must
  // outlive the result.
  virtual std::unique_ptr<Selection> Select(const InputFile& input, size_t block,
                                            std::span<const RowRange> ranges) const = 0;

 private:
  std::string path_;
  FileStamp stamp_;
};

// The column's index among a file's column names. Throws if it is there twice, or not at all; the
// message then has the nearest name, `remedy` and what needs the column.
size_t FindColumn(std::span<const std::string> names, const ColumnUse& use,
                  std::string_view remedy);

}  // namespace tessera
