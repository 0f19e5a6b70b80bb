#include "pipeline/predict/predict.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>
#include <stdexcept>

#include "pipeline/data/kept_columns.h"
#include "pipeline/data/postproc.h"
#include "pipeline/device/cpu_device.h"
#include "pipeline/device/cuda_device.h"
#include "pipeline/predict/output_file.h"
#include "pipeline/predict/scorer.h"
#include "proto/job_spec.pb.h"

namespace tessera {
namespace {

constexpr const char* kScoreColumn = "score";
// What is written at a time, which in Parquet is a row group.
constexpr int64_t kScoresPerWrite = 1 << 17;
constexpr int64_t kVectorValuesPerWrite = 1 << 21;
constexpr auto kLongestGpuWait = std::chrono::minutes(5);

std::vector<std::string> ScoreNames(const std::vector<ModelHead>& heads) {
  if (heads.size() == 1) return {kScoreColumn};
  std::vector<std::string> names;
  names.reserve(heads.size());
  for (const ModelHead& head : heads) {
    names.push_back(fmt::format("{}_{}", kScoreColumn, head.name));
  }
  return names;
}

void CheckKeptNames(const std::vector<std::string>& kept, const std::vector<std::string>& scores) {
  std::set<std::string> names(scores.begin(), scores.end());
  for (const std::string& name : kept) {
    if (names.insert(name).second) continue;
    throw std::invalid_argument(
        fmt::format("--keep {}: the output would have two columns of that name.", name));
  }
}

void CheckIsNoInput(const std::filesystem::path& output, const Dataset& dataset) {
  for (const std::string& input : dataset.paths()) {
    std::error_code ignored;
    if (!std::filesystem::equivalent(output, input, ignored)) continue;
    throw std::invalid_argument(fmt::format(
        "--to {}: that is one of the inputs, and would be lost. Write the scores elsewhere.",
        output.string()));
  }
}

std::unique_ptr<Device> OpenDevice(const PredictOptions& options) {
  if (!options.uses_gpu) return std::make_unique<CpuDevice>(options.threads);
  return OpenCudaDevice(/*index=*/0, [check = options.check_interrupt](auto waited) {
    check();
    if (waited < kLongestGpuWait) return;
    throw std::runtime_error(
        "the GPU did not finish a batch in five minutes. Check it with nvidia-smi, or use "
        "--device cpu.");
  });
}

float ScoreOf(const ModelHead& head, float output) {
  if (head.loss != ModelHead::Loss::kLogistic) return output;
  return static_cast<float>(1 / (1 + std::exp(-static_cast<double>(output))));
}

// Appends a batch's scores, and counts the rows that have none.
void AddScores(const Batch& batch, std::span<const float> outputs,
               const std::vector<ModelHead>& heads, std::span<ColumnValues> columns,
               PredictResult& result) {
  std::vector<float> scores(heads.size());
  for (int64_t row = 0; row < batch.size; ++row) {
    ++result.rows;
    std::ranges::transform(heads, outputs.subspan(row * heads.size()), scores.begin(), ScoreOf);
    const bool has_good_cells = batch.weights[row] > 0;
    const bool has_score = has_good_cells && std::ranges::all_of(scores, [](float score) {
                             return std::isfinite(score);
                           });
    for (size_t head = 0; head < heads.size(); ++head) {
      columns[head].is_present.push_back(has_score ? 1 : 0);
      if (has_score) std::get<std::vector<float>>(columns[head].values).push_back(scores[head]);
    }
    if (!has_score && result.bad_rows++ == 0) {
      result.first_bad_row = has_good_cells
                                 ? fmt::format(
                                       "row {} of all inputs: its numbers are so large that the "
                                       "model gives no score.",
                                       result.rows)
                                 : batch.bad_row_samples.front();
    }
  }
  result.dropped_ids += batch.dropped_ids;
  result.wrapped_ids += batch.wrapped_ids;
}

void CheckBadRows(const PredictResult& result, int64_t most) {
  if (result.bad_rows <= most) return;
  if (most == 0) {
    throw std::runtime_error(result.first_bad_row +
                             " Correct it, or give such rows an empty score with --max-bad-rows.");
  }
  throw std::runtime_error(
      fmt::format("there are more bad rows than the {} that --max-bad-rows allows. The first is {}",
                  most, result.first_bad_row));
}

void Flush(std::vector<ColumnValues>& columns, OutputFile& output) {
  output.Write(columns);
  for (ColumnValues& column : columns) {
    column.Clear();
  }
}

PredictResult ScoreAll(const Dataset& dataset, Scorer& scorer, const PredictOptions& options) {
  KeptColumnReader kept(dataset);
  std::vector<ColumnValues> columns = kept.EmptyColumns();
  const std::vector<ModelHead>& heads = scorer.heads();
  for (const std::string& name : ScoreNames(heads)) {
    columns.push_back({name, {}, std::vector<float>()});
  }
  const std::unique_ptr<OutputFile> output = OpenOutputFile(options.output, columns);
  PredictResult result;
  if (dataset.rows() > 0) {
    const int64_t steps = (dataset.rows() + options.batch_size - 1) / options.batch_size;
    BatchReader reader(dataset, {.batch_size = options.batch_size,
                                 .end_step = steps,
                                 .threads = std::max(1, options.threads / 2)});
    const Postproc postproc(dataset);
    Batch batch;
    for (int64_t step = 1; step <= steps; ++step) {
      options.check_interrupt();
      reader.Next(batch);
      postproc.Run(batch);
      kept.Append(batch.size, columns);
      result.unknown_ids += scorer.ResolveKeys(batch);
      AddScores(batch, scorer.Score(batch), heads, std::span(columns).last(heads.size()), result);
      CheckBadRows(result, options.max_bad_rows);
      if (step == steps || std::ssize(columns.back().is_present) >= kScoresPerWrite) {
        Flush(columns, *output);
      }
    }
  }
  output->Commit();
  result.guarded_cells = output->guarded_cells();
  return result;
}

void AddVectors(const StoredRows& table, int64_t first_row, std::span<const std::byte> bytes,
                std::vector<ColumnValues>& columns) {
  const int64_t rows = std::ssize(bytes) / table.row_bytes();
  std::vector<float> values(table.columns);
  const std::span<ColumnValues> dims = std::span(columns).last(table.columns);
  for (int64_t row = 0; row < rows; ++row) {
    std::get<std::vector<int64_t>>(columns.front().values).push_back(first_row + row);
    DecodeRow(table.format, &bytes[row * table.row_bytes()], values);
    for (int64_t column = 0; column < table.columns; ++column) {
      std::get<std::vector<float>>(dims[column].values).push_back(values[column]);
    }
  }
  for (ColumnValues& column : columns) {
    column.is_present.assign(rows, 1);
  }
}

}  // namespace

PredictResult WriteScores(const PredictOptions& options) {
  CheckOutputPath(options.output);
  const ExportedModel model(ExportAt(options.model));
  CheckKeptNames(options.kept, ScoreNames(model.tree().architecture()->heads()));
  const Dataset dataset(model.InputJob(), ScoringInput{options.inputs, options.kept});
  CheckIsNoInput(options.output, dataset);
  const std::unique_ptr<Device> device = OpenDevice(options);
  Scorer scorer(model, *device, std::clamp<int64_t>(dataset.rows(), 1, options.batch_size),
                options.threads);
  // Last, since it takes longest, and so that it covers all that has been opened.
  if (options.verify) model.files().Verify(options.check_interrupt);
  return ScoreAll(dataset, scorer, options);
}

PredictResult WriteVectors(const PredictOptions& options, const std::string& table) {
  CheckOutputPath(options.output);
  const ExportReader files(ExportAt(options.model));
  const StoredRows& stored = files.Table(table);
  if (options.verify) files.Verify(options.check_interrupt);

  std::vector<ColumnValues> columns = {{"row", {}, std::vector<int64_t>()}};
  if (stored.keys) columns.push_back({"key", {}, std::vector<uint64_t>()});
  const int64_t rows = stored.keys ? stored.keys->count : stored.rows;
  for (int64_t column = 0; column < stored.columns; ++column) {
    columns.push_back({fmt::format("dim_{}", column), {}, std::vector<float>()});
  }
  const std::unique_ptr<OutputFile> output = OpenOutputFile(options.output, columns);
  const int64_t rows_per_write = std::max<int64_t>(1, kVectorValuesPerWrite / stored.columns);
  std::vector<std::byte> bytes;
  for (int64_t row = 0; row < rows; row += rows_per_write) {
    options.check_interrupt();
    const int64_t count = std::min(rows_per_write, rows - row);
    bytes.resize(count * stored.row_bytes());
    files.Read(stored, row, bytes);
    if (stored.keys) {
      files.ReadKeys(stored, row, columns[1].values.emplace<std::vector<uint64_t>>(count));
    }
    AddVectors(stored, row, bytes, columns);
    Flush(columns, *output);
  }
  output->Commit();
  return {.rows = rows};
}

}  // namespace tessera
