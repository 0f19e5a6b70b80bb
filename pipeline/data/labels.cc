#include "pipeline/data/labels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "pipeline/data/cell_rules.h"

namespace tessera {
namespace {

// Bounds the work on data whose labels are all 1.
constexpr size_t kMostBlocksAsked = 32;

bool IsBelowOne(double number) {
  return number >= 0 && number < 1;
}

}  // namespace

std::variant<float, Fault> LabelOf(double number, const LabelRule& rule) {
  if (rule.threshold) {
    if (!std::isfinite(number)) {
      return Fault::kNumericLabel;
    }
    return number >= *rule.threshold ? 1.0F : 0.0F;
  }
  if (rule.is_any_number) {
    if (std::abs(number) <= std::numeric_limits<float>::max()) {
      return static_cast<float>(number);
    }
    return Fault::kNumericLabel;
  }
  if (number == 1) {
    return 1.0F;
  }
  if (number == -1) {
    if (rule.is_signed) {
      return 0.0F;
    }
    return Fault::kMinusOneLabel;
  }
  if (!IsBelowOne(number)) {
    return Fault::kLabel;
  }
  if (rule.is_signed) {
    return Fault::kUnsignedLabel;
  }
  return static_cast<float>(number);
}

bool HasSignedLabels(std::span<const std::unique_ptr<DataFile>> files, size_t column) {
  struct Block {
    const DataFile* file = nullptr;
    size_t index = 0;
    RowRange rows;
  };
  std::vector<Block> blocks;
  for (const std::unique_ptr<DataFile>& file : files) {
    size_t index = 0;
    for (const BlockSize& size : file->Blocks()) {
      blocks.push_back({file.get(), index++, {0, size.rows}});
    }
  }
  Cells cells;
  std::vector<double> numbers;
  std::vector<double> scratch;
  const size_t asked = std::min(blocks.size(), kMostBlocksAsked);
  for (size_t turn = 0; turn < asked; ++turn) {
    const Block& block = blocks[turn == 0 ? 0 : turn * (blocks.size() - 1) / (asked - 1)];
    VisitRows(*block.file, block.index, {&block.rows, 1}, [&](Selection& selection) {
      selection.Read(column, cells);
      ToNumbers(cells, numbers);
      Spread(cells, std::numeric_limits<double>::quiet_NaN(), numbers, scratch);
    });
    if (std::ranges::any_of(numbers, IsBelowOne)) {
      return false;
    }
    if (std::ranges::find(numbers, -1) != numbers.end()) {
      return true;
    }
  }
  return false;
}

}  // namespace tessera
