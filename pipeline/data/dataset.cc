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

bool IsParquet(const std::string& path, const InputFile& input) {
  constexpr std::string_view kMagic = "PAR1";
  const int64_t size = std::min(input.Stamp().size, std::ssize(kMagic));
  return path.ends_with(".parquet") || input.ReadAt(0, size) == kMagic;
}

std::unique_ptr<DataFile> IndexFile(const std::string& path, const DatasetIndex& index) {
  try {
    const InputFile input(path);
    return IsParquet(path, input) ? IndexParquetFile(path, input, index.recipe, index.limits)
                                  : IndexTextFile(path, input, index.recipe, index.limits);
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", path, error.what()));
  }
}

void AddFile(const std::string& path, DatasetIndex& index) {
  const DataFile& file = *index.files.emplace_back(IndexFile(path, index));
  size_t block = 0;
  for (const BlockSize& size : file.Blocks()) {
    index.blocks.push_back(size);
    index.places.push_back({.file = &file, .block = block++});
    index.rows += size.rows;
  }
}

}  // namespace

Dataset::Dataset(const v1::JobSpec& job, Split split, const ReadLimits& limits) {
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
    for (const std::string& path : ListFiles(entry)) {
      AddFile(path, *index);
    }
  }
  if (index->rows == 0) {
    throw std::runtime_error(
        fmt::format("{} has no rows: there are none in {}.", field, fmt::join(entries, ", ")));
  }
  index->is_resident = IsResident(index->blocks, limits);
  index_ = index;
}

int64_t Dataset::rows() const {
  return index_->rows;
}

}  // namespace tessera
