#include "pipeline/data/split_file.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/random.h"
#include "pipeline/data/cell_rules.h"

namespace tessera {
namespace {

// One for each row.
using HeldOutMarks = std::vector<uint8_t>;

bool IsDrawn(const SplitRule& rule, int64_t subject) {
  return static_cast<double>(DeriveKey(rule.key, subject) >> 11) * 0x1p-53 < rule.fraction;
}

HeldOutMarks MarkByPlace(const SplitRule& rule, RowRange rows) {
  HeldOutMarks marks(rows.size());
  for (int64_t row = 0; row < rows.size(); ++row) {
    marks[row] = IsDrawn(rule, rows.begin + row);
  }
  return marks;
}

HeldOutMarks MarkByColumn(const SplitRule& rule, Selection& selection) {
  Cells cells;
  selection.Read(*rule.column, cells);
  HeldOutMarks marks(cells.rows);
  if (rule.at_least) {
    std::vector<double> numbers;
    std::vector<double> scratch;
    ToNumbers(cells, numbers);
    Spread(cells, std::numeric_limits<double>::quiet_NaN(), numbers, scratch);
    const double least = AsStored(*rule.at_least, cells);
    std::ranges::transform(numbers, marks.begin(), [least](double number) {
      return std::isfinite(number) && number >= least;
    });
    return marks;
  }
  std::vector<int64_t> tokens;
  std::vector<int64_t> scratch;
  ToIdCodes(cells, {.kind = CellKind::kToken}, tokens);
  Spread(cells, kNoId, tokens, scratch);
  std::ranges::transform(tokens, marks.begin(), [&](int64_t token) {
    return rule.tokens.empty() ? IsDrawn(rule, token)
                               : std::ranges::binary_search(rule.tokens, token);
  });
  return marks;
}

class SplitFile : public DataFile {
 public:
  SplitFile(std::unique_ptr<DataFile> whole, const SplitRule& rule, int64_t first_row,
            bool held_out)
      : DataFile(whole->path(), whole->stamp()),
        whole_(std::move(whole)),
        rule_(rule),
        side_(held_out ? 1 : 0) {
    size_t index = 0;
    for (const BlockSize& size : whole_->Blocks()) {
      Block block = {.index = index++, .all_rows = {first_row, first_row + size.rows}};
      block.size.rows = CountRows(block);
      block.size.bytes = size.bytes * block.size.rows / size.rows;
      if (block.size.rows > 0) {
        blocks_.push_back(block);
      }
      first_row += size.rows;
    }
  }

  std::vector<BlockSize> Blocks() const override {
    std::vector<BlockSize> sizes(blocks_.size());
    std::ranges::transform(blocks_, sizes.begin(), &Block::size);
    return sizes;
  }

  double indexed_share() const override { return whole_->indexed_share(); }
  std::string_view place_name() const override { return whole_->place_name(); }

  std::unique_ptr<Selection> Select(const InputFile& input, size_t index,
                                    std::span<const RowRange> ranges) const override {
    const Block& block = blocks_[index];
    if (block.size.rows == block.all_rows.size()) {
      return whole_->Select(input, block.index, ranges);
    }
    const RowRange all = {0, block.all_rows.size()};
    const HeldOutMarks marks =
        rule_.column ? MarkByColumn(rule_, *whole_->Select(input, block.index, {&all, 1}))
                     : MarkByPlace(rule_, block.all_rows);
    if (std::ranges::count(marks, side_) != block.size.rows) {
      throw std::runtime_error("the file has changed since the job started.");
    }
    return whole_->Select(input, block.index, AmongAllRows(ranges, marks));
  }

 private:
  struct Block {
    size_t index = 0;   // In `whole_`.
    RowRange all_rows;  // Of both sides, and counted through all files.
    BlockSize size;
  };

  int64_t CountRows(const Block& block) const {
    if (!rule_.column) {
      return std::ranges::count(MarkByPlace(rule_, block.all_rows), side_);
    }
    int64_t count = 0;
    const RowRange all = {0, block.all_rows.size()};
    VisitRows(*whole_, block.index, {&all, 1}, [&](Selection& selection) {
      count = std::ranges::count(MarkByColumn(rule_, selection), side_);
    });
    return count;
  }

  // `ranges` count only this side's rows.
  std::vector<RowRange> AmongAllRows(std::span<const RowRange> ranges,
                                     const HeldOutMarks& marks) const {
    std::vector<RowRange> found;
    auto range = ranges.begin();
    for (int64_t row = 0, own_row = 0; range != ranges.end(); ++row) {
      if (marks[row] != side_ || own_row++ < range->begin) {
        continue;
      }
      if (found.empty() || found.back().end != row) {
        found.push_back({row, row});
      }
      ++found.back().end;
      if (own_row == range->end) {
        ++range;
      }
    }
    return found;
  }

  std::unique_ptr<DataFile> whole_;
  const SplitRule& rule_;
  uint8_t side_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<DataFile> SideOf(std::unique_ptr<DataFile> whole, const SplitRule& rule,
                                 int64_t first_row, bool held_out) {
  return std::make_unique<SplitFile>(std::move(whole), rule, first_row, held_out);
}

}  // namespace tessera
