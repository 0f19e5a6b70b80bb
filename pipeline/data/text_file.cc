#include "pipeline/data/text_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "pipeline/data/rows.h"
#include "pipeline/data/text_cells.h"
#include "pipeline/data/text_dialect.h"
#include "pipeline/data/text_records.h"
#include "pipeline/data/text_selection.h"
#include "pipeline/data/text_stream.h"

namespace tessera {
namespace {

// Beyond this, a row is taken for the rest of the file behind a stray quote.
constexpr int64_t kLongestRowBytes = 64 << 20;

std::string_view RemedyForMissingColumn(const Recipe& recipe) {
  if (recipe.is_scoring) {
    return "Name the file's columns in a header, as the model's job named them.";
  }
  return recipe.text.header.empty()
             ? "Correct the name. If the file has no header, name its columns in data.columns; if "
               "its header was not found, set data.text.delimiter and data.text.skip_lines."
             : "Correct the name, or add it to data.columns.";
}

// In rows to be scored, empty cells may be all there is to say, unless there should be a label.
bool KeepsEmptyRows(const TextDialect& dialect, const Recipe& recipe) {
  const auto is_label = [&](const std::string& name) {
    return std::ranges::any_of(recipe.text.unread_labels,
                               [&](const std::string& label) { return IsSameName(label, name); });
  };
  return recipe.is_scoring && std::ranges::none_of(dialect.names, is_label);
}

std::string_view TextOf(const TextRecord& record, std::string_view text) {
  return text.substr(record.begin, record.end - record.begin);
}

// Whether the last of `records`, and no other, starts with the word of a spreadsheet's last row.
bool EndsInTotals(std::span<const TextRecord> records, std::string_view text, char delimiter) {
  CellSplitter splitter(delimiter);
  const auto is_totals = [&](const TextRecord& record) {
    const std::span<const TextCell> cells = splitter.Split(TextOf(record, text));
    const std::string_view word = cells.front().text();
    return cells.size() > 1 && (IsSameName(word, "total") || IsSameName(word, "grand total"));
  };
  return is_totals(records.back()) && std::ranges::count_if(records, is_totals) == 1;
}

class TextFile : public DataFile {
 public:
  TextFile(const std::string& path, const InputFile& input, const Recipe& recipe,
           const ReadLimits& limits, Spool& spool)
      : DataFile(path, input.Stamp()), recipe_(recipe), spool_(spool) {
    TextStream stream(input);
    const std::string sample = SampleOf(stream);
    const TextDialect dialect = DetectDialect(path, sample, recipe);
    if (dialect.names.empty()) {
      if (stream.Peek(sample.size() + 1).size() > sample.size()) {
        throw std::runtime_error(fmt::format(
            "the first {} KiB are only blank or skipped lines. Remove them.", sample.size() >> 10));
      }
      return;
    }
    layout_.delimiter = dialect.delimiter;
    layout_.width = dialect.names.size();
    layout_.sources =
        FindColumns(dialect.names, path, recipe.columns, RemedyForMissingColumn(recipe));
    layout_.style = DetectNumberStyle(sample, dialect, recipe, layout_.sources);
    keeps_empty_rows_ = KeepsEmptyRows(dialect, recipe);
    stream.Skip(dialect.first_byte);
    FindBlocks(stream, dialect.first_line, limits);
  }

  std::vector<BlockSize> Blocks() const override {
    int64_t row_bytes = FixedRowBytes(recipe_);
    int64_t list_item_bytes = 0;  // 0 if no cell is split.
    for (const size_t column : recipe_.lists) {
      const ColumnUse& use = recipe_.columns[column];
      row_bytes += ItemBytes(use);
      if (!use.separator.empty()) {
        list_item_bytes = std::max(list_item_bytes, ItemBytes(use));
      }
    }
    std::vector<BlockSize> sizes;
    sizes.reserve(blocks_.size());
    for (const Block& block : blocks_) {
      // A list's item takes two characters at the least.
      const int64_t list_bytes = block.size / 2 * list_item_bytes;
      sizes.push_back({.rows = block.rows, .bytes = block.rows * row_bytes + list_bytes});
    }
    return sizes;
  }

  double indexed_share() const override { return indexed_share_; }
  std::string_view place_name() const override { return "line"; }

  std::unique_ptr<Selection> Select(const InputFile& input, size_t index,
                                    std::span<const RowRange> ranges) const override {
    const Block& block = blocks_[index];
    std::string text =
        block.spooled ? spool_.Read(*block.spooled) : input.ReadAt(block.offset, block.size);
    RecordScanner scanner(text, layout_.delimiter, block.line, /*ends_file=*/true);
    const std::vector<TextRecord> records = RowsIn(text, scanner);
    if (std::ssize(records) != block.rows) {
      throw std::runtime_error("the file has changed since the job started.");
    }
    std::vector<TextRecord> wanted;
    for (const RowRange& range : ranges) {
      wanted.insert(wanted.end(), records.begin() + range.begin, records.begin() + range.end);
    }
    return SelectTextRows(recipe_, layout_, std::move(text), wanted);
  }

 private:
  struct Block {
    int64_t offset = 0;
    int64_t size = 0;
    int64_t line = 0;
    int64_t rows = 0;
    std::optional<Spool::Entry> spooled;
  };

  std::vector<TextRecord> RowsIn(std::string_view text, RecordScanner& scanner) const {
    std::vector<TextRecord> records;
    while (const std::optional<TextRecord> record = scanner.Next()) {
      if (keeps_empty_rows_ || !HasOnlyEmptyCells(TextOf(*record, text), layout_.delimiter)) {
        records.push_back(*record);
      }
    }
    return records;
  }

  void AddBlock(const TextStream& stream, std::string_view text,
                std::span<const TextRecord> records) {
    const size_t begin = records.front().begin;
    const std::string_view rows = text.substr(begin, records.back().end - begin);
    Block block = {.offset = stream.position() + static_cast<int64_t>(begin),
                   .size = std::ssize(rows),
                   .line = records.front().line,
                   .rows = std::ssize(records)};
    if (!stream.is_verbatim()) {
      block.spooled = spool_.Append(rows);
    }
    blocks_.push_back(block);
  }

  void FindBlocks(TextStream& stream, int64_t line, const ReadLimits& limits) {
    int64_t wanted = limits.text_block_bytes;
    while (stream.position() < limits.text_head_bytes) {
      const std::string_view text = stream.Peek(wanted);
      const bool ends_file = std::ssize(text) < wanted;
      RecordScanner scanner(text, layout_.delimiter, line, ends_file);
      if (const std::vector<TextRecord> records = RowsIn(text, scanner); !records.empty()) {
        AddBlock(stream, text, records);
        if (ends_file && EndsInTotals(records, text, layout_.delimiter)) {
          layout_.totals_line = records.back().line;
        }
      }
      if (ends_file) {
        return;
      }
      stream.Skip(scanner.position());
      line = scanner.line();
      wanted = scanner.position() == 0 ? wanted * 2 : limits.text_block_bytes;
      if (wanted > kLongestRowBytes) {
        throw std::runtime_error(fmt::format(
            "the row on line {} is longer than {} MiB. Look for a quote that is never closed.",
            line, kLongestRowBytes >> 20));
      }
    }
    indexed_share_ = stream.FileBytesPassed() / static_cast<double>(stamp().size);
  }

  const Recipe& recipe_;
  Spool& spool_;
  TextLayout layout_;
  bool keeps_empty_rows_ = false;
  std::vector<Block> blocks_;
  double indexed_share_ = 1;
};

}  // namespace

std::unique_ptr<DataFile> IndexTextFile(const std::string& path, const InputFile& input,
                                        const Recipe& recipe, const ReadLimits& limits,
                                        Spool& spool) {
  return std::make_unique<TextFile>(path, input, recipe, limits, spool);
}

}  // namespace tessera
