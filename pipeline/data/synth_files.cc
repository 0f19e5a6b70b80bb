#include "pipeline/data/synth_files.h"

#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <fmt/format.h>
#include <parquet/column_writer.h>
#include <parquet/exception.h>
#include <parquet/file_writer.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <variant>

#include "pipeline/data/synth_rows.h"

namespace tessera {
namespace {

// Row groups of about this many values are large enough to decode at full speed, and small enough
// for a shuffle to mix many of them.
constexpr int64_t kValuesPerGroup = 1 << 20;

// One column of the rows that were drawn last.
struct Column {
  std::string name;
  std::variant<const std::vector<int32_t>*, const std::vector<int64_t>*, const std::vector<float>*>
      values;
  const std::vector<int64_t>* offsets = nullptr;  // Of lists.
};

std::vector<Column> ColumnsOf(const SynthOptions& options, const SynthRows& rows) {
  std::vector<Column> columns = {{"label", &rows.labels}};
  for (size_t index = 0; index < rows.dense.size(); ++index) {
    columns.push_back({fmt::format("dense_{}", index), &rows.dense[index]});
  }
  const std::vector<SynthFeature> features = FeaturesOf(options);
  for (size_t index = 0; index < features.size(); ++index) {
    const Jagged& bags = rows.sparse[index];
    const std::vector<int64_t>* offsets = features[index].is_list() ? &bags.offsets : nullptr;
    columns.push_back({fmt::format("sparse_{}", index), &bags.values, offsets});
    if (features[index].weighted) {
      columns.push_back({fmt::format("sparse_{}_weight", index), &bags.weights, offsets});
    }
  }
  return columns;
}

parquet::Int32Type PhysicalOf(const std::vector<int32_t>* /*values*/) {
  return {};
}
parquet::Int64Type PhysicalOf(const std::vector<int64_t>* /*values*/) {
  return {};
}
parquet::FloatType PhysicalOf(const std::vector<float>* /*values*/) {
  return {};
}

parquet::schema::NodePtr FieldOf(const Column& column) {
  using parquet::Repetition;
  using parquet::schema::GroupNode;
  using parquet::schema::PrimitiveNode;
  const parquet::Type::type type =
      std::visit([](auto* values) { return PhysicalOf(values).type_num; }, column.values);
  if (column.offsets == nullptr) {
    return PrimitiveNode::Make(column.name, Repetition::REQUIRED, type);
  }
  const auto element = PrimitiveNode::Make("element", Repetition::REQUIRED, type);
  return GroupNode::Make(column.name, Repetition::REQUIRED,
                         {GroupNode::Make("list", Repetition::REPEATED, {element})},
                         parquet::LogicalType::List());
}

class ParquetSink {
 public:
  ParquetSink(std::shared_ptr<arrow::io::OutputStream> file, const std::vector<Column>& columns)
      : columns_(columns) {
    parquet::schema::NodeVector fields;
    std::ranges::transform(columns, std::back_inserter(fields), FieldOf);
    const auto schema =
        parquet::schema::GroupNode::Make("schema", parquet::Repetition::REQUIRED, fields);
    parquet::WriterProperties::Builder properties;
    properties.memory_pool(arrow::system_memory_pool());
    // Random values gain little from these, and take much longer to write and to read.
    properties.disable_dictionary()->disable_statistics()->disable_write_page_index();
    writer_ = parquet::ParquetFileWriter::Open(
        std::move(file), std::static_pointer_cast<parquet::schema::GroupNode>(schema),
        properties.build());
  }

  void Write(int64_t rows) {
    parquet::RowGroupWriter* group = writer_->AppendRowGroup();
    for (const Column& column : columns_) {
      const int64_t levels = column.offsets ? MakeLevels(*column.offsets) : rows;
      std::visit(
          [&](auto* values) {
            using Writer = parquet::TypedColumnWriter<decltype(PhysicalOf(values))>;
            static_cast<Writer*>(group->NextColumn())
                ->WriteBatch(levels, definitions_.data(), repetitions_.data(), values->data());
          },
          column.values);
    }
  }

  void Finish() { writer_->Close(); }

 private:
  int64_t MakeLevels(const std::vector<int64_t>& offsets) {
    definitions_.clear();
    repetitions_.clear();
    for (size_t row = 1; row < offsets.size(); ++row) {
      const int64_t length = offsets[row] - offsets[row - 1];
      definitions_.insert(definitions_.end(), std::max<int64_t>(length, 1), length > 0 ? 1 : 0);
      repetitions_.push_back(0);
      repetitions_.resize(definitions_.size(), 1);
    }
    return std::ssize(definitions_);
  }

  const std::vector<Column>& columns_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
  std::vector<int16_t> definitions_;
  std::vector<int16_t> repetitions_;
};

class TextSink {
 public:
  TextSink(arrow::io::OutputStream& file, const std::vector<Column>& columns, char delimiter)
      : file_(file), columns_(columns), delimiter_(delimiter) {
    for (const Column& column : columns) {
      text_ += column.name + delimiter;
    }
    text_.back() = '\n';
  }

  void Write(int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      for (const Column& column : columns_) {
        const RowRange items = column.offsets
                                   ? RowRange{(*column.offsets)[row], (*column.offsets)[row + 1]}
                                   : RowRange{row, row + 1};
        std::visit([&](auto* values) { AppendCell(*values, items); }, column.values);
        text_ += delimiter_;
      }
      text_.back() = '\n';
    }
    PARQUET_THROW_NOT_OK(file_.Write(text_));
    text_.clear();
  }

 private:
  template <typename Value>
  void AppendCell(const std::vector<Value>& values, RowRange items) {
    std::array<char, 32> digits;
    for (int64_t item = items.begin; item < items.end; ++item) {
      if (item > items.begin) {
        text_ += kSynthSeparator;
      }
      text_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), values[item]).ptr);
    }
  }

  arrow::io::OutputStream& file_;
  const std::vector<Column>& columns_;
  char delimiter_;
  std::string text_;
};

template <typename Sink>
void Stream(const SynthOptions& options, RowRange range, SynthRows& rows, Sink& sink) {
  int64_t values_per_row = 1 + options.dense_features;
  for (const SynthFeature& feature : FeaturesOf(options)) {
    values_per_row += 1 + int64_t{feature.bag_size} * (feature.weighted ? 2 : 1);
  }
  const int64_t group_rows = std::max<int64_t>(kValuesPerGroup / values_per_row, 1);
  for (int64_t first = range.begin; first < range.end; first += group_rows) {
    const int64_t count = std::min(group_rows, range.end - first);
    DrawRows(options, first, count, rows);
    sink.Write(count);
  }
}

}  // namespace

void WriteSynthFile(const SynthOptions& options, RowRange range,
                    const std::filesystem::path& path) {
  SynthRows rows;
  DrawRows(options, 0, 0, rows);
  const std::vector<Column> columns = ColumnsOf(options, rows);
  PARQUET_ASSIGN_OR_THROW(const auto file, arrow::io::FileOutputStream::Open(path));
  if (options.format == SynthFormat::kParquet) {
    ParquetSink sink(file, columns);
    Stream(options, range, rows, sink);
    sink.Finish();
  } else {
    TextSink sink(*file, columns, options.format == SynthFormat::kCsv ? ',' : '\t');
    Stream(options, range, rows, sink);
  }
  PARQUET_THROW_NOT_OK(file->Close());
}

}  // namespace tessera
