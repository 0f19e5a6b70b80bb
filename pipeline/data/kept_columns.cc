#include "pipeline/data/kept_columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "pipeline/data/dataset_index.h"

namespace tessera {
namespace {

using Values = decltype(ColumnValues::values);

Values EmptyValuesFor(const Cells& cells) {
  return std::visit(
      []<typename Value>(const std::vector<Value>&) -> Values {
        return std::vector<std::conditional_t<std::is_arithmetic_v<Value>, Value, std::string>>();
      },
      cells.values);
}

template <typename From, typename To>
void AppendValues(const Cells& cells, const std::vector<From>& from, RowRange rows,
                  std::vector<To>& to, std::vector<int16_t>& is_present) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t index = cells.ValueIndex(row);
    is_present.push_back(index == Cells::kNull ? 0 : 1);
    if (index == Cells::kNull) {
      continue;
    }
    if constexpr (std::is_same_v<To, std::string>) {
      to.push_back(fmt::to_string(from[index]));
    } else if constexpr (std::is_same_v<From, To>) {
      to.push_back(from[index]);
    } else {
      throw std::logic_error("a kept column has changed its type");
    }
  }
}

// The kept cells of a block's first rows.
class KeptBlock {
 public:
  KeptBlock(const Recipe& recipe, const DataFile& file, size_t block, int64_t rows)
      : cells_(recipe.kept.size()) {
    try {
      if (input_.emplace(file.path()).Stamp() != file.stamp()) {
        throw std::runtime_error("the file has changed. Leave it alone while it is being scored.");
      }
      const RowRange range = {0, rows};
      selection_ = file.Select(*input_, block, {&range, 1});
      for (size_t index = 0; index < cells_.size(); ++index) {
        selection_->Read(recipe.kept[index], cells_[index]);
        if (!cells_[index].offsets.empty()) {
          throw std::runtime_error(
              fmt::format("column \"{}\" holds lists, and only single values can be kept.",
                          recipe.columns[recipe.kept[index]].name));
        }
      }
    } catch (const std::exception&) {
      RethrowWithPath(file.path());
    }
  }

  const Cells& cells(size_t column) const { return cells_[column]; }

 private:
  std::optional<InputFile> input_;
  std::unique_ptr<Selection> selection_;
  std::vector<Cells> cells_;
};

}  // namespace

class KeptColumnReader::Impl {
 public:
  explicit Impl(std::shared_ptr<const DatasetIndex> index)
      : index_(std::move(index)), recipe_(index_->recipe) {}

  std::vector<ColumnValues> EmptyColumns() const {
    std::vector<ColumnValues> columns;
    columns.reserve(recipe_.kept.size());
    for (const size_t column : recipe_.kept) {
      columns.push_back({recipe_.columns[column].name, {}, std::vector<std::string>()});
    }
    for (const DatasetIndex::BlockPlace& place : index_->places) {
      if (place.block > 0 || columns.empty()) {
        continue;
      }
      const bool is_first_file = &place == index_->places.data();
      const KeptBlock first_row(recipe_, *place.file, /*block=*/0, /*rows=*/1);
      for (size_t column = 0; column < columns.size(); ++column) {
        Values values = EmptyValuesFor(first_row.cells(column));
        const bool agrees = is_first_file || values.index() == columns[column].values.index();
        columns[column].values = agrees ? std::move(values) : Values(std::vector<std::string>());
      }
    }
    return columns;
  }

  void Append(int64_t rows, std::vector<ColumnValues>& columns) {
    while (rows > 0 && !recipe_.kept.empty()) {
      if (unread_.empty()) {
        ReadNextBlock();
      }
      const RowRange range = {unread_.begin, std::min(unread_.end, unread_.begin + rows)};
      for (size_t column = 0; column < recipe_.kept.size(); ++column) {
        const Cells& cells = block_->cells(column);
        const auto append = [&](const auto& from, auto& to) {
          AppendValues(cells, from, range, to, columns[column].is_present);
        };
        std::visit(append, cells.values, columns[column].values);
      }
      unread_.begin = range.end;
      rows -= range.size();
    }
  }

 private:
  void ReadNextBlock() {
    const DatasetIndex::BlockPlace& place = index_->places.at(next_block_);
    unread_ = {0, index_->blocks[next_block_++].rows};
    block_.emplace(recipe_, *place.file, place.block, unread_.end);
  }

  std::shared_ptr<const DatasetIndex> index_;
  const Recipe& recipe_;
  size_t next_block_ = 0;
  std::optional<KeptBlock> block_;
  RowRange unread_;
};

KeptColumnReader::KeptColumnReader(const Dataset& dataset)
    : impl_(std::make_unique<Impl>(dataset.index_)) {}

KeptColumnReader::~KeptColumnReader() = default;

std::vector<ColumnValues> KeptColumnReader::EmptyColumns() const {
  return impl_->EmptyColumns();
}

void KeptColumnReader::Append(int64_t rows, std::vector<ColumnValues>& columns) {
  impl_->Append(rows, columns);
}

}  // namespace tessera
