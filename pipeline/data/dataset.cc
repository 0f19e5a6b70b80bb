#include "pipeline/data/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "pipeline/data/dataset_index.h"
#include "pipeline/data/file_list.h"
#include "pipeline/data/order.h"
#include "pipeline/data/parquet_file.h"
#include "pipeline/data/text_file.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

size_t Use(Recipe& recipe, ColumnUse use) {
  recipe.columns.push_back(std::move(use));
  return recipe.columns.size() - 1;
}

void AddDense(const v1::FeatureSpec& feature, Recipe& recipe) {
  DenseRecipe dense{.column = Use(recipe, {.name = feature.columns(0)})};
  for (const v1::Transform& transform : feature.transforms()) {
    if (transform.has_log1p()) {
      dense.transforms.emplace_back(Log1p());
    } else if (transform.has_standardize()) {
      const v1::Transform::Standardize& spec = transform.standardize();
      dense.transforms.emplace_back(Standardize{spec.mean(), spec.has_std() ? spec.std() : 1});
    } else {
      throw std::invalid_argument(fmt::format(
          "dense feature \"{}\" takes only log1p and standardize.", feature.columns(0)));
    }
  }
  recipe.dense.push_back(std::move(dense));
}

IdRule RuleOf(const v1::FeatureSpec& feature) {
  if (!std::ranges::all_of(feature.transforms(), &v1::Transform::has_hash) ||
      feature.transforms_size() > 1) {
    throw std::invalid_argument(
        fmt::format("sparse feature \"{}\" takes only one transform, hash.", feature.columns(0)));
  }
  IdRule rule{.table_rows = feature.embedding().rows(), .hash = !feature.transforms().empty()};
  if (feature.embedding().out_of_range() == v1::EmbeddingSpec::DROP) {
    rule.out_of_range = OutOfRange::kDrop;
  } else if (feature.embedding().out_of_range() == v1::EmbeddingSpec::WRAP) {
    rule.out_of_range = OutOfRange::kWrap;
  }
  return rule;
}

void AddSparse(const v1::FeatureSpec& feature, Recipe& recipe) {
  const auto use_list = [&](const std::string& name) {
    return Use(recipe, {.name = name, .may_be_list = true, .separator = feature.separator()});
  };
  SparseRecipe sparse{.column = use_list(feature.columns(0)), .rule = RuleOf(feature)};
  if (!feature.weights().empty()) {
    sparse.weights = use_list(feature.weights());
  }
  // A column may feed several tables.
  std::string key = feature.columns(0);
  while (std::ranges::find(recipe.keys, key) != recipe.keys.end()) {
    key += "@" + feature.embedding().table();
  }
  recipe.keys.push_back(std::move(key));
  recipe.sparse.push_back(sparse);
}

Recipe RecipeOf(const v1::JobSpec& job) {
  Recipe recipe;
  recipe.text_header.assign(job.data().columns().begin(), job.data().columns().end());
  recipe.label = Use(recipe, {.name = job.data().label()});
  if (!job.data().weight().empty()) {
    recipe.weight = Use(recipe, {.name = job.data().weight()});
  }
  const JobSchema schema = SchemaOf(job);
  for (const v1::FeatureSpec& feature : schema.dense) {
    AddDense(feature, recipe);
  }
  for (const SparseFeatureSchema& feature : schema.sparse) {
    AddSparse(feature.spec, recipe);
  }
  return recipe;
}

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
  index->recipe = RecipeOf(job);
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
