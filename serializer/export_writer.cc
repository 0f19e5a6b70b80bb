#include "serializer/export_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <system_error>
#include <tuple>

#include "proto/export.pb.h"
#include "proto/job_schema.h"
#include "serializer/export_manifest.h"
#include "serializer/safetensors.h"
#include "version.h"

namespace tessera {
namespace {

constexpr int64_t kChunkValues = 1 << 20;
// Narrow rows of floats are converted in runs of about this many values.
constexpr int64_t kRunValues = 1024;

TensorInfo StoredInfoOf(const StateTensor& tensor, RowFormat format) {
  if (IsQuantized(format)) {
    return {.name = tensor.name,
            .shape = {tensor.rows, RowBytes(format, tensor.columns)},
            .integers = IntegerType::kU8};
  }
  const Dtype half = format == RowFormat::kFp16 ? Dtype::kFp16 : Dtype::kBf16;
  return {tensor.name, tensor.shape, format == RowFormat::kFp32 ? Dtype::kFp32 : half};
}

v1::ExportedColumns ColumnsOf(const v1::JobSpec& job) {
  const v1::DataSpec& data = job.data();
  v1::ExportedColumns columns;
  *columns.mutable_columns() = data.columns();
  columns.set_label(data.label());
  columns.set_weight(data.weight());
  columns.set_group(data.group());
  if (data.has_text()) *columns.mutable_text() = data.text();
  for (const HeadSchema& head : HeadsOf(job)) {
    columns.add_head_labels(head.label);
  }
  return columns;
}

ReadOnlyFile OpenVocabulary(const std::filesystem::path& path) {
  try {
    return ReadOnlyFile(path);
  } catch (const std::system_error& error) {
    throw std::runtime_error(fmt::format(
        "{}. The export needs this vocabulary; put it back and export again.", error.what()));
  }
}

void RenameVocabularies(const std::map<std::string, std::string>& names, v1::ModuleTree& model) {
  for (v1::StoredModule& module : *model.mutable_modules()) {
    if (!module.config().fields().contains("file")) continue;
    google::protobuf::Value& file = module.mutable_config()->mutable_fields()->at("file");
    if (const auto name = names.find(file.string_value()); name != names.end()) {
      file.set_string_value(name->second);
    }
  }
}

// `values` begin at `first_row`, and could not be encoded.
[[noreturn]] void RefuseValues(const ExportTensor& tensor, RowFormat format, int64_t first_row,
                               std::span<const float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw std::runtime_error(
        fmt::format("tensor \"{}\" holds a value that is not finite, so the model was not "
                    "exported. Lower the learning rate, or check init.weights.",
                    tensor.info.name));
  }
  const auto largest = std::ranges::max_element(values, {}, [](float x) { return std::abs(x); });
  throw std::runtime_error(fmt::format(
      "row {} of table \"{}\" holds {}, which is too large for {}, so the model was not exported. "
      "Export the tables as_trained, with export.table_dtype or --table-dtype.",
      first_row + (largest - values.begin()) / tensor.info.columns, tensor.table, *largest,
      RowFormatName(format)));
}

}  // namespace

int64_t ExportTensor::RowsPerChunk() const {
  return std::max<int64_t>(1, kChunkValues / info.columns);
}

// Wider types come first, which aligns every tensor to its elements.
bool ExportTensor::ComesBefore(const ExportTensor& other) const {
  const auto place = [](const ExportTensor& tensor) {
    return std::tuple<bool, int64_t, const std::string&>(
        !tensor.table.empty(), -SizeOf(tensor.info.dtype), tensor.info.name);
  };
  return place(*this) < place(other);
}

RowFormat ExportedFormatOf(const ExportTensor& tensor, const v1::JobSpec& job) {
  switch (tensor.table.empty() ? v1::ExportSpec::AS_TRAINED : job.export_().table_dtype()) {
    case v1::ExportSpec::FP32:
      return RowFormat::kFp32;
    case v1::ExportSpec::FP16:
      return RowFormat::kFp16;
    case v1::ExportSpec::INT8:
      return RowFormat::kInt8;
    case v1::ExportSpec::INT4:
      return RowFormat::kInt4;
    default:
      return RowFormatOf(tensor.info.dtype);
  }
}

class ExportWriter::Impl {
 public:
  Impl(const ExportContents& contents, ExportSink& sink) : tensors_(contents.tensors), sink_(sink) {
    formats_.reserve(tensors_.size());
    for (const ExportTensor& tensor : tensors_) {
      formats_.push_back(ExportedFormatOf(tensor, contents.job));
    }
    Describe(contents);
    std::map<std::string, std::string> names;
    for (const ExportVocabulary& vocabulary : contents.vocabularies) {
      const std::string name = fmt::format("vocabulary-{}.txt", names.size());
      if (names.emplace(vocabulary.name_in_model, name).second) SendVocabulary(vocabulary, name);
    }
    RenameVocabularies(names, *manifest_.mutable_model());
    BeginWeights();
  }

  void AppendKeys(std::span<const int64_t> tokens) {
    missing_keys_ -= std::ssize(tokens);
    Send(std::as_bytes(tokens));
  }

  void Append(RowFormat format, std::span<const std::byte> rows) {
    if (missing_keys_ != 0) throw std::logic_error("the export was given other than its keys");
    const StateTensor& tensor = tensors_.at(tensor_).info;
    const int64_t row_bytes = RowBytes(format, tensor.columns);
    const int64_t count = std::ssize(rows) / row_bytes;
    if (count * row_bytes != std::ssize(rows) || row_ + count > tensor.rows) {
      throw std::logic_error("the export was given other than whole rows of " + tensor.name);
    }
    const bool is_as_wanted = IsQuantized(format) && format == formats_[tensor_];
    Send(is_as_wanted ? rows : Convert(format, rows.data(), count));
    row_ += count;
    if (row_ < tensor.rows) return;
    row_ = 0;
    ++tensor_;
  }

  void Finish() {
    if (tensor_ < tensors_.size()) {
      throw std::logic_error("the export lacks rows of " + tensors_[tensor_].info.name);
    }
    EndListedFile();
    const std::string text = ExportManifestText(manifest_);
    const auto bytes = std::as_bytes(std::span(text));
    sink_.BeginFile(kExportManifestName, std::ssize(bytes));
    sink_.Append(bytes);
    sink_.EndFile(RunningChecksum::Of(bytes));
  }

 private:
  void Describe(const ExportContents& contents) {
    const v1::JobSpec& job = contents.job;
    manifest_.set_format_version(kExportFormatVersion);
    manifest_.set_written_by(kVersion);
    manifest_.set_job_id(contents.job_id);
    manifest_.set_step(contents.step);
    *manifest_.mutable_model() = contents.model;
    const bool is_bf16 = job.train().dense_precision() == v1::TrainSpec::BF16;
    manifest_.set_dense_precision(is_bf16 ? "bf16" : "fp32");
    *manifest_.mutable_data() = ColumnsOf(job);
    for (size_t index = 0; index < tensors_.size(); ++index) {
      const auto& [info, name, keys] = tensors_[index];
      if (name.empty()) continue;
      v1::ExportedTable& table = *manifest_.add_tables();
      table.set_name(name);
      table.set_tensor(info.name);
      table.set_rows(info.rows);
      table.set_dim(info.columns);
      table.set_dtype(std::string(RowFormatName(formats_[index])));
      if (!keys) continue;
      table.mutable_keys()->set_tensor(TokensKey(info.name));
      table.mutable_keys()->set_count(*keys);
    }
  }

  // It is checked before any of it is sent, since the path may now lead to some other file.
  void SendVocabulary(const ExportVocabulary& vocabulary, const std::string& name) {
    const ReadOnlyFile file = OpenVocabulary(vocabulary.file);
    const auto check = [&vocabulary](uint64_t checksum) {
      if (checksum == vocabulary.checksum.value_or(checksum)) return;
      throw std::runtime_error(vocabulary.file.string() +
                               ": this vocabulary has changed since the model was trained, so ids "
                               "would find the wrong rows. Put it back and export again.");
    };
    const int64_t size = std::min(file.size(), vocabulary.bytes);
    check(ReadThrough(file, [](std::span<const std::byte>) {}, size));
    BeginListedFile(name, size);
    check(ReadThrough(file, [this](std::span<const std::byte> bytes) { Send(bytes); }, size));
    EndListedFile();
  }

  void BeginWeights() {
    std::map<std::string, std::string> metadata = {
        {"format", "pt"}, {kExportFormatKey, std::to_string(kExportFormatVersion)}};
    std::vector<TensorInfo> stored;
    int64_t bytes = 0;
    for (const ExportTensor& tensor : tensors_) {
      if (!tensor.keys) continue;
      stored.push_back({TokensKey(tensor.info.name), {*tensor.keys}, {}, IntegerType::kI64});
      bytes += StoredBytes(stored.back());
      missing_keys_ += *tensor.keys;
    }
    for (size_t index = 0; index < tensors_.size(); ++index) {
      const RowFormat format = formats_[index];
      bytes += StoredBytes(stored.emplace_back(StoredInfoOf(tensors_[index].info, format)));
      if (IsQuantized(format)) metadata[kQuantizationKey] = RowFormatName(format);
    }
    const std::string header = SafetensorsHeader(stored, metadata);
    BeginListedFile(kExportWeightsName, std::ssize(header) + bytes);
    Send(std::as_bytes(std::span(header)));
  }

  std::span<const std::byte> Convert(RowFormat from, const std::byte* rows, int64_t count) {
    const ExportTensor& tensor = tensors_[tensor_];
    const RowFormat to = formats_[tensor_];
    const int64_t columns = tensor.info.columns;
    const bool is_row_wise = IsQuantized(from) || IsQuantized(to);
    const int64_t run = is_row_wise ? 1 : std::max<int64_t>(1, kRunValues / columns);
    converted_.resize(count * RowBytes(to, columns));
    for (int64_t row = 0; row < count; row += run) {
      values_.resize(std::min(run, count - row) * columns);
      DecodeRow(from, rows + row * RowBytes(from, columns), values_);
      if (!EncodeRow(to, values_, &converted_[row * RowBytes(to, columns)])) {
        RefuseValues(tensor, to, row_ + row, values_);
      }
    }
    return converted_;
  }

  void BeginListedFile(const std::string& name, int64_t bytes) {
    file_ = manifest_.add_files();
    file_->set_name(name);
    file_->set_bytes(bytes);
    checksum_.Reset();
    sink_.BeginFile(name, bytes);
  }

  void Send(std::span<const std::byte> bytes) {
    checksum_.Add(bytes);
    sink_.Append(bytes);
  }

  void EndListedFile() {
    file_->set_checksum(ChecksumDigits(checksum_.value()));
    sink_.EndFile(checksum_.value());
  }

  std::vector<ExportTensor> tensors_;
  std::vector<RowFormat> formats_;  // One for each tensor.
  ExportSink& sink_;
  v1::ExportManifest manifest_;
  // The file that is being sent.
  v1::ExportedFile* file_ = nullptr;
  RunningChecksum checksum_;
  // What comes next.
  int64_t missing_keys_ = 0;
  size_t tensor_ = 0;
  int64_t row_ = 0;
  std::vector<float> values_;
  std::vector<std::byte> converted_;
};

ExportWriter::ExportWriter(const ExportContents& contents, ExportSink& sink)
    : impl_(std::make_unique<Impl>(contents, sink)) {}

ExportWriter::~ExportWriter() = default;

void ExportWriter::AppendKeys(std::span<const int64_t> tokens) {
  impl_->AppendKeys(tokens);
}

void ExportWriter::Append(RowFormat format, std::span<const std::byte> rows) {
  impl_->Append(format, rows);
}

void ExportWriter::Finish() {
  impl_->Finish();
}

}  // namespace tessera
