#pragma once

// The seam between file formats and everything else.

#include <cstddef>
#include <cstdint>
#include <functional>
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
#include "pipeline/data/stored_type.h"

namespace tessera {

// A column as a file declares it.
struct FileColumn {
  std::string name;
  StoredType type = StoredType::kText;
  bool is_list = false;
  std::string why_unusable;
};

// Some rows of one block, numbered from 0.
class Selection {
 public:
  virtual ~Selection() = default;

  // Reads Recipe::columns[column]. Text in `cells` may point into this object.
  virtual void Read(size_t column, Cells& cells) = 0;
  // A row's number in its file, from 1.
  virtual int64_t PlaceOf(size_t row) const = 0;
  // The rows that are bad as a whole. Their cells read as empty.
  virtual std::span<const RowFlaw> flaws() const = 0;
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
  // How much of the file they cover: all, but for ReadLimits::text_head_bytes.
  virtual double indexed_share() const = 0;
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

// Opens the file, and shows `visit` some rows of a block. Throws std::runtime_error, with the path,
// if the file is unreadable, corrupt or has changed, or if `visit` throws.
void VisitRows(const DataFile& file, size_t block, std::span<const RowRange> ranges,
               const std::function<void(Selection&)>& visit);

}  // namespace tessera
