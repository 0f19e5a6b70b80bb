#include "pipeline/predict/output_file.h"

#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/util/utf8.h>
#include <fmt/compile.h>
#include <fmt/format.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <algorithm>
#include <charconv>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "serializer/file.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

bool LooksLikeFormula(std::string_view text) {
  if (text.find_first_of("=+-@\t\r") != 0) return false;
  const std::string_view digits = text.substr(1);
  const bool is_signed_number = (text[0] == '-' || text[0] == '+') &&
                                digits.find_first_not_of("0123456789.eE+-") == std::string::npos;
  if (!is_signed_number) return true;
  double ignored = 0;
  return std::from_chars(digits.begin(), digits.end(), ignored).ptr != digits.end();
}

class CsvFile final : public OutputFile {
 public:
  CsvFile(const fs::path& path, std::span<const ColumnValues> columns) : file_(path) {
    for (const ColumnValues& column : columns) {
      AppendCell(column.name);
      text_ += ',';
    }
    text_.back() = '\n';
    Flush();
  }

  void Write(std::span<const ColumnValues> columns) override {
    std::vector<size_t> next_value(columns.size());
    for (size_t row = 0; row < columns.front().is_present.size(); ++row) {
      for (size_t index = 0; index < columns.size(); ++index) {
        if (columns[index].is_present[row] != 0) {
          std::visit([&](const auto& values) { AppendCell(values[next_value[index]++]); },
                     columns[index].values);
        } else if (columns.size() == 1) {
          text_ += "\"\"";  // Readers skip an empty line.
        }
        text_ += ',';
      }
      text_.back() = '\n';
    }
    Flush();
  }

  void Commit() override { file_.Commit(); }
  int64_t guarded_cells() const override { return guarded_cells_; }

 private:
  // With the fewest digits that read back as the same number.
  template <typename Number>
  void AppendCell(Number number) {
    fmt::format_to(std::back_inserter(text_), FMT_COMPILE("{}"), number);
  }

  void AppendCell(const std::string& text) {
    const bool is_quoted = text.find_first_of("\",\r\n") != std::string::npos;
    if (is_quoted) text_ += '"';
    if (LooksLikeFormula(text)) {
      text_ += '\'';
      ++guarded_cells_;
    }
    for (const char letter : text) {
      text_.append(letter == '"' ? 2 : 1, letter);
    }
    if (is_quoted) text_ += '"';
  }

  void Flush() {
    file_.Append(std::as_bytes(std::span(text_)));
    text_.clear();
  }

  AtomicFile file_;
  std::string text_;
  int64_t guarded_cells_ = 0;
};

class AtomicStream final : public arrow::io::OutputStream {
 public:
  explicit AtomicStream(const fs::path& path) : file_(path) {}

  using OutputStream::Write;
  arrow::Status Write(const void* data, int64_t size) override {
    file_.Append({static_cast<const std::byte*>(data), static_cast<size_t>(size)});
    position_ += size;
    return arrow::Status::OK();
  }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

  void Commit() { file_.Commit(); }

 private:
  AtomicFile file_;
  int64_t position_ = 0;
};

template <typename Value>
using PhysicalOf = std::conditional_t<
    std::is_integral_v<Value>, parquet::Int64Type,
    std::conditional_t<std::is_same_v<Value, float>, parquet::FloatType, parquet::DoubleType>>;

template <typename Value>
parquet::schema::NodePtr FieldOf(const std::string& name, const std::vector<Value>& /*values*/) {
  using parquet::LogicalType;
  const auto make = [&name](std::shared_ptr<const LogicalType> logical, parquet::Type::type type) {
    return parquet::schema::PrimitiveNode::Make(name, parquet::Repetition::OPTIONAL,
                                                std::move(logical), type);
  };
  if constexpr (std::is_same_v<Value, std::string>) {
    return make(LogicalType::String(), parquet::Type::BYTE_ARRAY);
  } else {
    return make(std::is_unsigned_v<Value> ? LogicalType::Int(64, false) : LogicalType::None(),
                PhysicalOf<Value>::type_num);
  }
}

template <typename Physical>
void WriteValues(const ColumnValues& column, const void* values, parquet::RowGroupWriter& group) {
  static_cast<parquet::TypedColumnWriter<Physical>*>(group.NextColumn())
      ->WriteBatch(std::ssize(column.is_present), column.is_present.data(), nullptr,
                   static_cast<const typename Physical::c_type*>(values));
}

template <typename Number>
void WriteColumn(const ColumnValues& column, const std::vector<Number>& numbers,
                 parquet::RowGroupWriter& group) {
  WriteValues<PhysicalOf<Number>>(column, numbers.data(), group);
}

void WriteColumn(const ColumnValues& column, const std::vector<std::string>& texts,
                 parquet::RowGroupWriter& group) {
  std::vector<parquet::ByteArray> views;
  views.reserve(texts.size());
  for (const std::string_view text : texts) {
    if (!arrow::util::ValidateUTF8(text)) {
      throw std::runtime_error(
          fmt::format("column {:?} holds {:?}, but Parquet's text must be UTF-8. Save the input "
                      "as UTF-8, or write CSV.",
                      column.name, text));
    }
    views.emplace_back(text);
  }
  WriteValues<parquet::ByteArrayType>(column, views.data(), group);
}

// Each Write makes a row group.
class ParquetOutput final : public OutputFile {
 public:
  ParquetOutput(const fs::path& path, std::span<const ColumnValues> columns)
      : stream_(std::make_shared<AtomicStream>(path)) {
    arrow::util::InitializeUTF8();
    parquet::schema::NodeVector fields;
    for (const ColumnValues& column : columns) {
      fields.push_back(std::visit([&](const auto& values) { return FieldOf(column.name, values); },
                                  column.values));
    }
    using parquet::schema::GroupNode;
    const auto schema = GroupNode::Make("schema", parquet::Repetition::REQUIRED, fields);
    parquet::WriterProperties::Builder properties;
    properties.memory_pool(arrow::system_memory_pool());
    // Scores and ids seldom repeat, and a page index would stay in memory to the end.
    properties.disable_dictionary()->disable_write_page_index();
    writer_ = parquet::ParquetFileWriter::Open(stream_, std::static_pointer_cast<GroupNode>(schema),
                                               properties.build());
  }

  void Write(std::span<const ColumnValues> columns) override {
    parquet::RowGroupWriter& group = *writer_->AppendRowGroup();
    for (const ColumnValues& column : columns) {
      std::visit([&](const auto& values) { WriteColumn(column, values, group); }, column.values);
    }
  }

  void Commit() override {
    writer_->Close();
    stream_->Commit();
  }

  int64_t guarded_cells() const override { return 0; }

 private:
  std::shared_ptr<AtomicStream> stream_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
};

}  // namespace

void CheckOutputPath(const fs::path& path) {
  if ((path.extension() == ".csv" || path.extension() == ".parquet") && !fs::is_directory(path)) {
    return;
  }
  throw std::invalid_argument(fmt::format(
      "--to {}: name a file that ends in .csv or .parquet, which sets its format.", path.string()));
}

std::unique_ptr<OutputFile> OpenOutputFile(const fs::path& path,
                                           std::span<const ColumnValues> columns) {
  MakeFolders(fs::absolute(path).parent_path());
  if (path.extension() == ".csv") return std::make_unique<CsvFile>(path, columns);
  return std::make_unique<ParquetOutput>(path, columns);
}

}  // namespace tessera
