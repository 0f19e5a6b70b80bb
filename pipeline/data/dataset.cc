#include "pipeline/data/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <utility>

#include "pipeline/data/dataset_index.h"
#include "pipeline/data/file_formats.h"
#include "pipeline/data/job_compiler.h"
#include "pipeline/data/labels.h"
#include "pipeline/data/order.h"
#include "pipeline/data/split_file.h"

namespace tessera {
namespace {

constexpr int64_t kScoringReadAheadBytes = 32 << 20;

int64_t RowsOf(const DataFile& file) {
  int64_t rows = 0;
  for (const BlockSize& block : file.Blocks()) {
    rows += block.rows;
  }
  return rows;
}

void ListBlocks(DatasetIndex& index) {
  for (const std::unique_ptr<DataFile>& file : index.files) {
    size_t block = 0;
    for (const BlockSize& size : file->Blocks()) {
      index.blocks.push_back(size);
      index.places.push_back({.file = file.get(), .block = block++});
      index.rows += size.rows;
    }
  }
}

std::string RemedyForEmptySide(const v1::DataSpec::Split& split) {
  if (split.has_at_least()) {
    return fmt::format("Set at_least between the least and the greatest number of column \"{}\".",
                       split.column());
  }
  if (!split.values().empty()) {
    return fmt::format("Name some of the values of column \"{}\", as the files spell them.",
                       split.column());
  }
  return "Move the fraction towards 0.5, or try another seed.";
}

void KeepSide(const v1::DataSpec::Split& split, bool held_out, DatasetIndex& index) {
  int64_t all_rows = 0;
  int64_t own_rows = 0;
  for (std::unique_ptr<DataFile>& file : index.files) {
    const int64_t rows = RowsOf(*file);
    file = SideOf(std::move(file), *index.recipe.split, all_rows, held_out);
    all_rows += rows;
    own_rows += RowsOf(*file);
  }
  if (own_rows == 0 && all_rows > 0) {
    throw EmptySplitError(fmt::format("data.split holds out {} of the {} rows of data.train. {}",
                                      held_out ? "none" : "all", all_rows,
                                      RemedyForEmptySide(split)));
  }
}

}  // namespace

Dataset::Dataset(const v1::JobSpec& job, Split split, const ReadLimits& limits,
                 const AllowedRoots& roots) {
  const v1::DataSpec& data = job.data();
  const bool reads_train = split == Split::kTrain || data.has_split();
  const std::string_view field = reads_train ? "data.train" : "data.eval";
  const auto& named = reads_train ? data.train() : data.eval();
  const std::vector<std::string> entries(named.begin(), named.end());
  if (entries.empty()) {
    throw std::runtime_error(fmt::format("{} names no files.", field));
  }
  const auto index = std::make_shared<DatasetIndex>();
  const JobCompiler compiler(job, JobCompiler::Purpose::kTraining);
  index->recipe = compiler.MakeRecipe();
  index->program = compiler.MakeProgram();
  index->limits = limits;
  index->files = IndexFiles(entries, roots, index->recipe, limits, index->spool);
  for (LabelRule& label : index->recipe.labels) {
    if (label.column && !label.threshold && !label.is_any_number) {
      label.is_signed = HasSignedLabels(index->files, *label.column);
    }
  }
  if (data.has_split()) {
    KeepSide(data.split(), /*held_out=*/split == Split::kEval, *index);
  }
  ListBlocks(*index);
  if (index->rows == 0) {
    throw std::runtime_error(
        fmt::format("{} has no rows: there are none in {}.", field, fmt::join(entries, ", ")));
  }
  index->is_resident = IsResident(index->blocks, limits);
  index_ = index;
}

Dataset::Dataset(const v1::JobSpec& job, const ScoringInput& input) {
  const auto index = std::make_shared<DatasetIndex>();
  const JobCompiler compiler(job, JobCompiler::Purpose::kScoring);
  index->program = compiler.MakeProgram();
  Recipe& recipe = index->recipe = compiler.MakeRecipe();
  for (const std::string& name : input.kept) {
    recipe.kept.push_back(recipe.columns.size());
    recipe.columns.push_back({.name = name, .may_be_list = true, .kind = CellKind::kCopied});
  }
  // Each row is read once, in order.
  index->limits = {.resident_bytes = -1, .read_ahead_bytes = kScoringReadAheadBytes};
  index->files = IndexFiles(input.entries, AllowedRoots(), recipe, index->limits, index->spool);
  ListBlocks(*index);
  index_ = index;
}

int64_t Dataset::rows() const {
  return index_->rows;
}

std::vector<std::string> Dataset::paths() const {
  std::vector<std::string> paths;
  paths.reserve(index_->files.size());
  for (const std::unique_ptr<DataFile>& file : index_->files) {
    paths.push_back(file->path());
  }
  return paths;
}

}  // namespace tessera
