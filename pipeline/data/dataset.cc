#include "pipeline/data/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "pipeline/data/dataset_index.h"
#include "pipeline/data/file_list.h"
#include "pipeline/data/job_compiler.h"
#include "pipeline/data/order.h"
#include "pipeline/data/parquet_file.h"
#include "pipeline/data/text_file.h"

namespace tessera {
namespace {

constexpr int64_t kScoringReadAheadBytes = 32 << 20;

bool IsParquet(const std::string& path, const InputFile& input) {
  constexpr std::string_view kMagic = "PAR1";
  const int64_t size = std::min(input.Stamp().size, std::ssize(kMagic));
  return path.ends_with(".parquet") || input.ReadAt(0, size) == kMagic;
}

std::unique_ptr<DataFile> IndexFile(const std::string& path, const AllowedRoots& roots,
                                    const DatasetIndex& index) {
  try {
    const InputFile input(path);
    roots.CheckOpened(input.descriptor(), path);
    return IsParquet(path, input) ? IndexParquetFile(path, input, index.recipe, index.limits)
                                  : IndexTextFile(path, input, index.recipe, index.limits);
  } catch (const OutsideRootsError&) {
    throw;
  } catch (const std::exception&) {
    RethrowWithPath(path);
  }
}

void AddFile(const std::string& path, const AllowedRoots& roots, DatasetIndex& index) {
  const DataFile& file = *index.files.emplace_back(IndexFile(path, roots, index));
  size_t block = 0;
  for (const BlockSize& size : file.Blocks()) {
    index.blocks.push_back(size);
    index.places.push_back({.file = &file, .block = block++});
    index.rows += size.rows;
  }
}

}  // namespace

Dataset::Dataset(const v1::JobSpec& job, Split split, const ReadLimits& limits,
                 const AllowedRoots& roots) {
  const std::string_view field = split == Split::kTrain ? "data.train" : "data.eval";
  const auto& entries = split == Split::kTrain ? job.data().train() : job.data().eval();
  if (entries.empty()) {
    throw std::runtime_error(fmt::format("{} names no files.", field));
  }
  const auto index = std::make_shared<DatasetIndex>();
  const JobCompiler compiler(job);
  index->recipe = compiler.MakeRecipe();
  index->program = compiler.MakeProgram();
  index->limits = limits;
  for (const std::string& entry : entries) {
    roots.CheckDataEntry(entry);
    for (const std::string& path : ListFiles(entry)) {
      AddFile(path, roots, *index);
    }
  }
  if (index->rows == 0) {
    throw std::runtime_error(
        fmt::format("{} has no rows: there are none in {}.", field, fmt::join(entries, ", ")));
  }
  index->is_resident = IsResident(index->blocks, limits);
  index_ = index;
}

Dataset::Dataset(const v1::JobSpec& job, const ScoringInput& input) {
  v1::JobSpec unlabeled = job;
  unlabeled.mutable_data()->clear_label();
  unlabeled.mutable_data()->clear_weight();
  const auto index = std::make_shared<DatasetIndex>();
  const JobCompiler compiler(unlabeled);
  index->program = compiler.MakeProgram();
  Recipe& recipe = index->recipe = compiler.MakeRecipe();
  for (const std::string& name : recipe.text_header) {
    // A job may read its weight as a feature too.
    const bool is_read = std::ranges::count(recipe.columns, name, &ColumnUse::name) > 0;
    if (is_read || (name != job.data().label() && name != job.data().weight())) {
      recipe.unlabeled_text_header.push_back(name);
    }
  }
  for (const std::string& name : input.kept) {
    recipe.kept.push_back(recipe.columns.size());
    recipe.columns.push_back({.name = name, .may_be_list = true});
  }
  // Each row is read once, in order.
  index->limits = {.resident_bytes = -1, .read_ahead_bytes = kScoringReadAheadBytes};
  for (const std::string& entry : input.entries) {
    for (const std::string& path : ListFiles(entry)) {
      AddFile(path, AllowedRoots(), *index);
    }
  }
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
