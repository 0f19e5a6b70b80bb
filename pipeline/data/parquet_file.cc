#include "pipeline/data/parquet_file.h"

#include <fmt/format.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "pipeline/data/column_names.h"
#include "pipeline/data/parquet_column.h"
#include "pipeline/data/parquet_pages.h"
#include "pipeline/data/parquet_types.h"
#include "pipeline/data/rows.h"

namespace tessera {
namespace {

// The footer does not tell how many ids the text in a dictionary-encoded cell stands for.
constexpr int64_t kAssumedItemsPerTextCell = 16;

[[noreturn]] void ThrowCorrupt(std::string_view part, const std::exception& error) {
  throw std::runtime_error(
      fmt::format("{} is corrupt or cut short ({}). Write the file again.", part, error.what()));
}

std::shared_ptr<parquet::FileMetaData> ReadFooter(const std::string& path) {
  return parquet::ParquetFileReader::OpenFile(path, /*memory_map=*/false, ReadingProperties())
      ->metadata();
}

// The footer has the count twice, and a damaged one must not make the file pass for empty.
bool HasRows(const parquet::FileMetaData& footer) {
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    if (footer.RowGroup(group)->num_rows() != 0) {
      return true;
    }
  }
  return footer.num_rows() != 0;
}

ColumnChunk Locate(const parquet::ColumnChunkMetaData& metadata, int64_t file_size) {
  ColumnChunk chunk{.begin = metadata.data_page_offset(),
                    .levels = metadata.num_values(),
                    .codec = metadata.compression()};
  if (metadata.has_dictionary_page() && metadata.dictionary_page_offset() > 0) {
    chunk.begin = std::min(chunk.begin, metadata.dictionary_page_offset());
  }
  const int64_t size = metadata.total_compressed_size();
  if (chunk.begin < 0 || size < 0 || size > file_size - chunk.begin) {
    throw parquet::ParquetException("a column lies outside the file");
  }
  chunk.end = chunk.begin + size;
  if (const auto index = metadata.GetOffsetIndexLocation()) {
    chunk.offset_index_begin = index->offset;
    chunk.offset_index_size = index->length;
  }
  return chunk;
}

int64_t EstimateItems(const parquet::ColumnChunkMetaData& metadata, const ColumnUse& use) {
  if (!use.may_be_list) {
    return 0;
  }
  if (use.separator.empty() || metadata.type() != parquet::Type::BYTE_ARRAY) {
    return metadata.num_values();
  }
  return std::max(metadata.total_uncompressed_size() / 2,
                  metadata.num_values() * kAssumedItemsPerTextCell);
}

class ParquetFile : public DataFile {
 public:
  ParquetFile(const std::string& path, FileStamp stamp, const parquet::FileMetaData& footer,
              const Recipe& recipe, const ReadLimits& limits)
      : DataFile(path, stamp), recipe_(recipe), schema_(footer.schema()->schema_root()) {
    if (!HasRows(footer)) {
      return;
    }
    const parquet::SchemaDescriptor& schema = *footer.schema();
    std::vector<std::string> names(schema.group_node()->field_count());
    for (size_t field = 0; field < names.size(); ++field) {
      names[field] = schema.group_node()->field(field)->name();
    }
    sources_ = FindColumns(names, path, recipe.columns, "Correct the name, or leave the file out.");
    std::vector<int> leaves(sources_.size());
    columns_.resize(sources_.size());
    for (size_t column = 0; column < sources_.size(); ++column) {
      if (const std::optional<size_t> field = sources_[column].field) {
        RequireUsable(schema, *field, recipe.columns[column]);
        leaves[column] = LeafOf(schema, *field);
        columns_[column] = *schema.Column(leaves[column]);
      }
    }
    const bool always_compressed = footer.writer_version().VersionLt(
        parquet::ApplicationVersion::PARQUET_CPP_10353_FIXED_VERSION());
    for (int group = 0; group < footer.num_row_groups(); ++group) {
      AddGroup(*footer.RowGroup(group), leaves, always_compressed, limits);
    }
  }

  std::vector<BlockSize> Blocks() const override {
    std::vector<BlockSize> sizes;
    sizes.reserve(blocks_.size());
    for (const Block& block : blocks_) {
      sizes.push_back({.rows = block.rows.size(), .bytes = block.bytes});
    }
    return sizes;
  }

  double indexed_share() const override { return 1; }
  std::string_view place_name() const override { return "row"; }

  std::unique_ptr<Selection> Select(const InputFile& input, size_t block,
                                    std::span<const RowRange> ranges) const override {
    return std::make_unique<GroupSelection>(*this, input, blocks_[block], ranges);
  }

 private:
  struct Group {
    RowRange rows;                    // In the file.
    std::vector<ColumnChunk> chunks;  // One for each of Recipe::columns.
  };

  struct Block {
    size_t group = 0;
    RowRange rows;  // In the group.
    int64_t bytes = 0;
  };

  struct PageIndex {
    std::mutex mutex;
    std::vector<PageStart> pages;
  };

  class GroupSelection : public Selection {
   public:
    GroupSelection(const ParquetFile& file, const InputFile& input, const Block& block,
                   std::span<const RowRange> ranges)
        : file_(file), input_(input), block_(block), group_(file.groups_[block.group]) {
      for (const RowRange& range : ranges) {
        ranges_.push_back(range.Shifted(block.rows.begin));
        rows_before_.push_back(rows_before_.back() + range.size());
      }
    }

    void Read(size_t column, Cells& cells) override {
      if (!file_.columns_[column]) {
        FillWithConstant(file_.sources_[column].constant, rows_before_.back(), cells);
        return;
      }
      const parquet::ColumnDescriptor& stored = *file_.columns_[column];
      const ColumnChunk& chunk = group_.chunks[column];
      try {
        const PageStart start = block_.rows.begin == 0
                                    ? PageStart{.offset = chunk.begin}
                                    : file_.PageOf(input_, chunk, column, ranges_.front().begin);
        ReadCells(input_, stored, chunk, group_.rows.size(), start, ranges_, cells);
        InterpretCells(stored, file_.recipe_.columns[column].kind, cells);
      } catch (const parquet::ParquetException& error) {
        ThrowCorrupt(
            fmt::format("column \"{}\", in rows {} to {},", file_.recipe_.columns[column].name,
                        group_.rows.begin + 1, group_.rows.end),
            error);
      }
    }

    int64_t PlaceOf(size_t row) const override {
      const size_t range = std::ranges::upper_bound(rows_before_, row) - rows_before_.begin() - 1;
      return group_.rows.begin + ranges_[range].begin + (row - rows_before_[range]) + 1;
    }

    std::span<const RowFlaw> flaws() const override { return {}; }

   private:
    const ParquetFile& file_;
    const InputFile& input_;
    const Block& block_;
    const Group& group_;
    std::vector<RowRange> ranges_;  // In the group.
    std::vector<size_t> rows_before_ = {0};
  };

  void AddGroup(const parquet::RowGroupMetaData& metadata, std::span<const int> leaves,
                bool always_compressed, const ReadLimits& limits) {
    const int64_t rows = metadata.num_rows();
    if (rows == 0) {
      return;
    }
    const int64_t first_row = groups_.empty() ? 0 : groups_.back().rows.end;
    Group& group = groups_.emplace_back(RowRange{first_row, first_row + rows});
    group.chunks.reserve(leaves.size());
    int64_t bytes = rows * FixedRowBytes(recipe_);
    for (size_t column = 0; column < leaves.size(); ++column) {
      if (!columns_[column]) {
        group.chunks.emplace_back();
        bytes += rows * ItemBytes(recipe_.columns[column]);
        continue;
      }
      const auto chunk = metadata.ColumnChunk(leaves[column]);
      const bool is_list = columns_[column]->max_repetition_level() > 0;
      if (rows < 0 || (is_list ? chunk->num_values() < rows : chunk->num_values() != rows)) {
        throw parquet::ParquetException("a row group and its column differ in length");
      }
      group.chunks.push_back(Locate(*chunk, stamp().size));
      group.chunks.back().always_compressed = always_compressed;
      bytes += ItemBytes(recipe_.columns[column]) * EstimateItems(*chunk, recipe_.columns[column]);
    }
    const int64_t cuts =
        std::max((bytes - 1) / limits.parquet_block_bytes, (rows - 1) / limits.parquet_block_rows);
    const int64_t parts = std::min(cuts + 1, rows);
    for (int64_t part = 0; part < parts; ++part) {
      blocks_.push_back({groups_.size() - 1, PartOf(rows, part, parts), bytes / parts});
    }
  }

  // The last page that starts at or before `row`. A chunk's pages are found on first use.
  PageStart PageOf(const InputFile& input, const ColumnChunk& chunk, size_t column,
                   int64_t row) const {
    std::unique_lock map_lock(mutex_);
    PageIndex& index = page_indices_[&chunk];
    map_lock.unlock();
    const std::lock_guard lock(index.mutex);
    if (index.pages.empty()) {
      index.pages = FindPages(input, chunk, *columns_[column]);
    }
    const auto after = std::ranges::upper_bound(index.pages, row, {}, &PageStart::row);
    return after == index.pages.begin() ? PageStart{.offset = chunk.begin} : after[-1];
  }

  const Recipe& recipe_;
  parquet::schema::NodePtr schema_;  // The descriptors point into it.
  // For each of Recipe::columns. One that a partition folder gives has no descriptor.
  std::vector<ColumnSource> sources_;
  std::vector<std::optional<parquet::ColumnDescriptor>> columns_;
  std::vector<Group> groups_;
  std::vector<Block> blocks_;
  mutable std::mutex mutex_;
  mutable std::map<const ColumnChunk*, PageIndex> page_indices_;
};

}  // namespace

std::unique_ptr<DataFile> IndexParquetFile(const std::string& path, const InputFile& input,
                                           const Recipe& recipe, const ReadLimits& limits) {
  const FileStamp stamp = input.Stamp();
  try {
    return std::make_unique<ParquetFile>(path, stamp, *ReadFooter(path), recipe, limits);
  } catch (const parquet::ParquetException& error) {
    ThrowCorrupt("the Parquet file", error);
  }
}

std::vector<FileColumn> ListParquetColumns(const std::string& path) {
  try {
    const std::shared_ptr<parquet::FileMetaData> footer = ReadFooter(path);
    const parquet::SchemaDescriptor& schema = *footer->schema();
    std::vector<FileColumn> columns(HasRows(*footer) ? schema.group_node()->field_count() : 0);
    for (int field = 0; field < std::ssize(columns); ++field) {
      columns[field] = DescribeField(schema, field);
    }
    return columns;
  } catch (const parquet::ParquetException& error) {
    ThrowCorrupt("the Parquet file", error);
  }
}

}  // namespace tessera
