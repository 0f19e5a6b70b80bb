#include "pipeline/data/text_file.h"

#include <arrow/csv/options.h>
#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "pipeline/data/rows.h"
#include "pipeline/data/text_dialect.h"
#include "pipeline/data/text_records.h"

namespace tessera {
namespace {

constexpr int64_t kDialectSampleBytes = 64 << 10;
// Beyond this, a row is taken for the rest of the file behind a stray quote.
constexpr int64_t kLongestRowBytes = 64 << 20;

void Check(const arrow::Status& status) {
  if (!status.ok()) {
    throw std::runtime_error(status.message());
  }
}

arrow::csv::ParseOptions OptionsFor(char delimiter) {
  arrow::csv::ParseOptions options;
  options.delimiter = delimiter;
  options.newlines_in_values = true;
  return options;
}

std::string_view TextOf(const uint8_t* data, uint32_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::vector<std::string> CellsOf(std::string_view row, char delimiter) {
  arrow::csv::BlockParser parser(arrow::system_memory_pool(), OptionsFor(delimiter));
  uint32_t parsed = 0;
  Check(parser.ParseFinal(row, &parsed));
  std::vector<std::string> cells;
  Check(parser.VisitLastRow([&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
    cells.emplace_back(TextOf(data, size));
    return arrow::Status::OK();
  }));
  return cells;
}

// Whether it has at least half of the names. One that could be a number tells nothing.
bool IsHeader(const std::vector<std::string>& cells, const Recipe& recipe) {
  const auto is_named = [&](const ColumnUse& use) {
    return use.name.find_first_not_of("0123456789+-.") != std::string::npos &&
           std::ranges::find(cells, use.name) != cells.end();
  };
  return 2 * std::ranges::count_if(recipe.columns, is_named) >= std::ssize(recipe.columns);
}

// Rows to be scored need not come in the layout that the job was trained on.
std::vector<std::string> ColumnNames(const std::vector<std::string>& first_row,
                                     const Recipe& recipe) {
  if (recipe.text_header.empty() || (!recipe.label && IsHeader(first_row, recipe))) {
    return first_row;
  }
  const bool is_unlabeled = first_row.size() == recipe.unlabeled_text_header.size();
  return is_unlabeled ? recipe.unlabeled_text_header : recipe.text_header;
}

std::string_view RemedyForMissingColumn(const Recipe& recipe) {
  if (!recipe.label) {
    return "Name the file's columns in its first line, as the model's job named them.";
  }
  return recipe.text_header.empty() ? "Correct the name. The first line must be the header; if the "
                                      "file has none, name its columns in data.columns."
                                    : "Correct the name, or add it to data.columns.";
}

struct TextLayout {
  char delimiter = ',';
  int32_t width = 0;
  std::vector<int32_t> positions;  // Of each of Recipe::columns.
};

class TextSelection : public Selection {
 public:
  TextSelection(const TextLayout& layout, const std::vector<std::string_view>& runs,
                std::vector<int64_t> lines)
      : layout_(layout),
        lines_(std::move(lines)),
        parser_(arrow::system_memory_pool(), NotingRaggedRows(), layout.width, /*first_row=*/0,
                /*max_num_rows=*/static_cast<int32_t>(lines_.size()) + 1) {
    uint32_t parsed = 0;
    Check(parser_.ParseFinal(runs, &parsed));
    if (parser_.num_rows() + ragged_.size() != lines_.size()) {
      throw std::runtime_error(fmt::format("cannot tell the rows apart between lines {} and {}.",
                                           lines_.front(), lines_.back()));
    }
  }

  void Read(size_t column, Cells& cells) override {
    std::vector<std::string_view>& values = cells.Reset<std::string_view>(lines_.size());
    values.resize(lines_.size());
    size_t row = 0;
    auto ragged = ragged_.begin();
    const auto store = [&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
      for (; ragged != ragged_.end() && ragged->row == row; ++ragged) {
        ++row;
      }
      values[row++] = TextOf(data, size);
      return arrow::Status::OK();
    };
    Check(parser_.VisitColumn(layout_.positions[column], store));
  }

  int64_t PlaceOf(size_t row) const override { return lines_[row]; }
  std::span<const RaggedRow> ragged_rows() const override { return ragged_; }

 private:
  arrow::csv::ParseOptions NotingRaggedRows() {
    arrow::csv::ParseOptions options = OptionsFor(layout_.delimiter);
    options.invalid_row_handler = [this](const arrow::csv::InvalidRow& row) {
      ragged_.push_back({.row = static_cast<size_t>(row.number),
                         .cells = row.actual_columns,
                         .expected_cells = row.expected_columns});
      return arrow::csv::InvalidRowResult::Skip;
    };
    return options;
  }

  const TextLayout& layout_;
  std::vector<int64_t> lines_;
  std::vector<RaggedRow> ragged_;
  arrow::csv::BlockParser parser_;
};

class TextFile : public DataFile {
 public:
  TextFile(const std::string& path, const InputFile& input, const Recipe& recipe,
           const ReadLimits& limits)
      : DataFile(path, input.Stamp()), row_bytes_(FixedRowBytes(recipe)) {
    for (const size_t column : recipe.lists) {
      const ColumnUse& use = recipe.columns[column];
      row_bytes_ += ItemBytes(use);
      if (!use.separator.empty()) {
        list_item_bytes_ = std::max(list_item_bytes_, ItemBytes(use));
      }
    }
    const TextDialect dialect =
        DetectDialect(path, input.ReadAt(0, std::min(stamp().size, kDialectSampleBytes)));
    layout_.delimiter = dialect.delimiter;
    FindBlocks(input, recipe, dialect.first_byte, limits);
  }

  std::vector<BlockSize> Blocks() const override {
    std::vector<BlockSize> sizes;
    sizes.reserve(blocks_.size());
    for (const Block& block : blocks_) {
      // A list's item takes two characters at the least.
      const int64_t list_bytes = block.size / 2 * list_item_bytes_;
      sizes.push_back({.rows = block.rows, .bytes = block.rows * row_bytes_ + list_bytes});
    }
    return sizes;
  }

  std::string_view place_name() const override { return "line"; }

  std::unique_ptr<Selection> Select(const InputFile& input, size_t index,
                                    std::span<const RowRange> ranges) const override {
    const Block& block = blocks_[index];
    const std::string text = input.ReadAt(block.offset, block.size);
    RecordScanner scanner(text, layout_.delimiter, block.line, /*ends_file=*/true);
    std::vector<TextRecord> records;
    while (const std::optional<TextRecord> record = scanner.Next()) {
      records.push_back(*record);
    }
    if (std::ssize(records) != block.rows) {
      throw std::runtime_error("the file has changed since the job started.");
    }
    std::vector<std::string_view> runs;
    std::vector<int64_t> lines;
    for (const RowRange& range : ranges) {
      const size_t begin = records[range.begin].begin;
      runs.emplace_back(text.data() + begin, records[range.end - 1].end - begin);
      for (int64_t row = range.begin; row < range.end; ++row) {
        lines.push_back(records[row].line);
      }
    }
    return std::make_unique<TextSelection>(layout_, runs, std::move(lines));
  }

 private:
  struct Block {
    int64_t offset = 0;
    int64_t size = 0;
    int64_t line = 0;
    int64_t rows = 0;
  };

  // Finds the recipe's columns, and returns whether `first_row` is a header.
  bool MatchColumns(std::string_view first_row, const Recipe& recipe) {
    const std::vector<std::string> cells = CellsOf(first_row, layout_.delimiter);
    const std::vector<std::string>& names = ColumnNames(cells, recipe);
    const std::string_view remedy = RemedyForMissingColumn(recipe);
    layout_.width = static_cast<int32_t>(names.size());
    for (const ColumnUse& use : recipe.columns) {
      layout_.positions.push_back(static_cast<int32_t>(FindColumn(names, use, remedy)));
    }
    return cells == names;
  }

  void FindBlocks(const InputFile& input, const Recipe& recipe, int64_t offset,
                  const ReadLimits& limits) {
    int64_t line = 1;
    int64_t wanted = limits.text_block_bytes;
    std::string text;
    while (offset < std::min(stamp().size, limits.text_head_bytes)) {
      text.resize(std::min(wanted, stamp().size - offset));
      input.ReadAt(offset, text);
      RecordScanner scanner(text, layout_.delimiter, line,
                            /*ends_file=*/offset + std::ssize(text) == stamp().size);
      Block block;
      while (const std::optional<TextRecord> record = scanner.Next()) {
        const std::string_view row(text.data() + record->begin, record->end - record->begin);
        if (layout_.width == 0 && MatchColumns(row, recipe)) {
          continue;
        }
        if (block.rows++ == 0) {
          block.offset = offset + static_cast<int64_t>(record->begin);
          block.line = record->line;
        }
        block.size = offset + static_cast<int64_t>(record->end) - block.offset;
      }
      if (block.rows > 0) {
        blocks_.push_back(block);
      }
      offset += static_cast<int64_t>(scanner.position());
      line = scanner.line();
      wanted = scanner.position() == 0 ? wanted * 2 : limits.text_block_bytes;
      if (wanted > kLongestRowBytes) {
        throw std::runtime_error(fmt::format(
            "the row on line {} is longer than {} MiB. Look for a quote that is never closed.",
            line, kLongestRowBytes >> 20));
      }
    }
  }

  int64_t row_bytes_;
  int64_t list_item_bytes_ = 0;  // 0 if no cell is split.
  TextLayout layout_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<DataFile> IndexTextFile(const std::string& path, const InputFile& input,
                                        const Recipe& recipe, const ReadLimits& limits) {
  return std::make_unique<TextFile>(path, input, recipe, limits);
}

}  // namespace tessera
