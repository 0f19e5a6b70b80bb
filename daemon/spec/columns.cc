// Which columns a job reads, and what it makes of them.

#include <fmt/format.h>

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/names.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;
using v1::EmbeddingSpec;

// Far beyond any real model, and small enough that sizes in bytes fit 64 bits with room to spare.
constexpr int64_t kMaxRows = int64_t{1} << 40;
constexpr int64_t kMaxDim = int64_t{1} << 16;
constexpr int64_t kMaxElementsInAllTables = int64_t{1} << 56;
// Transforms run in single precision.
constexpr double kLargestScale = 1e30;
constexpr double kSmallestScale = 1e-30;

// `budget` is how many more names the job may have.
void ExpandRanges(Names& names, const std::string& field, int& budget) {
  Names expanded;
  for (int index = 0; index < names.size(); ++index) {
    for (std::string& name : ExpandRange(names[index], ElementPath(field, index))) {
      if (--budget < 0) {
        throw SpecError(
            field, fmt::format("there are more than {} columns in all. Use fewer.", kMaxColumns));
      }
      expanded.Add(std::move(name));
    }
  }
  names = std::move(expanded);
}

// The names in `data.columns`. Without any, the files name their columns and any name may be right.
class DeclaredColumns {
 public:
  explicit DeclaredColumns(const Names& names) {
    for (const std::string& name : names) {
      if (names_.insert(name).second) continue;
      throw SpecError("data.columns", fmt::format("\"{}\" is listed twice. Give each column a "
                                                  "name of its own.",
                                                  name));
    }
  }

  // An empty name stands for an optional column that the job does not use.
  void Check(const std::string& name, const std::string& field) const {
    if (name.empty() || names_.empty() || names_.contains(name)) return;
    const std::vector<std::string> names(names_.begin(), names_.end());
    throw SpecError(field, fmt::format("\"{}\" is not in data.columns. Add it there, or did you "
                                       "mean \"{}\"?",
                                       name, NearestName(name, names)));
  }

 private:
  std::set<std::string> names_;
};

// Sees to it that the features that share a table agree on what it is.
class TableRegistry {
 public:
  void Add(const std::string& column, const EmbeddingSpec& embedding, const std::string& feature) {
    const std::string& name = embedding.table().empty() ? column : embedding.table();
    if (!uses_.emplace(name, column).second) {
      throw SpecError(feature + ".columns",
                      fmt::format("column \"{}\" already looks up table \"{}\". Remove one of the "
                                  "two, or give one another embedding.table.",
                                  column, name));
    }
    const auto [entry, is_new] = tables_.try_emplace(name, Table{&embedding, feature});
    if (is_new) {
      elements_ += embedding.rows() * embedding.dim();
      if (elements_ <= kMaxElementsInAllTables) return;
      throw SpecError(feature + ".embedding.rows",
                      "the tables hold more than 2^56 numbers in all. Use fewer rows.");
    }
    const Table& table = entry->second;
    const auto check_same = [&](const char* field, const auto& here, const auto& there) {
      if (here == there) return;
      throw SpecError(fmt::format("{}.embedding.{}", feature, field),
                      fmt::format("table \"{}\" has {} {} here but {} in {}. Make them equal, or "
                                  "give one another embedding.table.",
                                  name, field, here, there, table.feature));
    };
    const EmbeddingSpec& first = *table.embedding;
    check_same("rows", embedding.rows(), first.rows());
    check_same("dim", embedding.dim(), first.dim());
    check_same("dtype", LowerCase(EmbeddingSpec::Dtype_Name(embedding.dtype())),
               LowerCase(EmbeddingSpec::Dtype_Name(first.dtype())));
    check_same("sharding", LowerCase(EmbeddingSpec::Sharding_Name(embedding.sharding())),
               LowerCase(EmbeddingSpec::Sharding_Name(first.sharding())));
  }

 private:
  struct Table {
    const EmbeddingSpec* embedding;
    std::string feature;  // The path of the first feature that names it.
  };

  std::map<std::string, Table> tables_;
  std::set<std::pair<std::string, std::string>> uses_;  // Table and column.
  int64_t elements_ = 0;
};

void NormalizeDense(v1::FeatureSpec& feature, const std::string& path) {
  constexpr char kNeedsEmbedding[] =
      "it applies to ids, but a feature without an embedding is dense. Remove it, or add "
      "embedding: {rows: ..., dim: ...}.";
  if (!feature.separator().empty()) throw SpecError(path + ".separator", kNeedsEmbedding);
  if (!feature.weights().empty()) throw SpecError(path + ".weights", kNeedsEmbedding);
  for (int index = 0; index < feature.transforms_size(); ++index) {
    v1::Transform& transform = *feature.mutable_transforms(index);
    const std::string field = ElementPath(path + ".transforms", index);
    if (transform.has_hash()) throw SpecError(field + ".hash", kNeedsEmbedding);
    if (transform.kind_case() == v1::Transform::KIND_NOT_SET) {
      throw SpecError(field, "the transform is empty. Use log1p or standardize.");
    }
    if (!transform.has_standardize()) continue;
    v1::Transform::Standardize& standardize = *transform.mutable_standardize();
    if (!standardize.has_std()) standardize.set_std(1);
    CheckNumber(field + ".standardize.mean", standardize.mean(), -kLargestScale, kLargestScale);
    CheckNumber(field + ".standardize.std", standardize.std(), kSmallestScale, kLargestScale);
  }
}

void NormalizeSparse(v1::FeatureSpec& feature, const std::string& path) {
  for (int index = 0; index < feature.transforms_size(); ++index) {
    const std::string field = ElementPath(path + ".transforms", index);
    if (!feature.transforms(index).has_hash()) {
      throw SpecError(field,
                      "a feature with an embedding holds ids, and hash is their only transform. "
                      "Remove this one, or remove the embedding to make the feature dense.");
    }
    if (index > 0) throw SpecError(field, "the ids are already hashed. Remove the second hash.");
  }
  EmbeddingSpec& embedding = *feature.mutable_embedding();
  CheckCount(path + ".embedding.rows", embedding.rows(), 1, kMaxRows);
  CheckCount(path + ".embedding.dim", embedding.dim(), 1, kMaxDim);
  if (embedding.pooling() == EmbeddingSpec::POOLING_UNSPECIFIED) {
    embedding.set_pooling(EmbeddingSpec::SUM);
  }
  if (embedding.sharding() == EmbeddingSpec::SHARDING_UNSPECIFIED) {
    embedding.set_sharding(EmbeddingSpec::AUTO);
  }
  if (embedding.dtype() == EmbeddingSpec::DTYPE_UNSPECIFIED) {
    embedding.set_dtype(EmbeddingSpec::FP32);
  }
  if (embedding.out_of_range() == EmbeddingSpec::OUT_OF_RANGE_UNSPECIFIED) {
    embedding.set_out_of_range(EmbeddingSpec::ERROR);
  }
  if (!feature.weights().empty() && embedding.pooling() == EmbeddingSpec::MEAN) {
    throw SpecError(path + ".weights",
                    "a weighted mean has no agreed meaning. Use pooling: sum, with weights that "
                    "add up to 1 if you want a mean.");
  }
}

}  // namespace

void NormalizeColumns(v1::JobSpec& job) {
  v1::DataSpec& data = *job.mutable_data();
  int column_budget = kMaxColumns;
  ExpandRanges(*data.mutable_columns(), "data.columns", column_budget);
  const DeclaredColumns declared(data.columns());
  if (data.label().empty()) {
    throw SpecError("data.label", "it is missing. Name the column that holds the label.");
  }
  declared.Check(data.label(), "data.label");
  declared.Check(data.weight(), "data.weight");

  TableRegistry tables;
  int feature_budget = kMaxColumns;
  for (int index = 0; index < job.features_size(); ++index) {
    v1::FeatureSpec& feature = *job.mutable_features(index);
    const std::string path = ElementPath("features", index);
    const std::string columns_path = path + ".columns";
    if (feature.columns().empty()) {
      throw SpecError(columns_path, "it is missing. List the feature's columns.");
    }
    ExpandRanges(*feature.mutable_columns(), columns_path, feature_budget);
    if (feature.has_embedding()) {
      NormalizeSparse(feature, path);
    } else {
      NormalizeDense(feature, path);
    }
    declared.Check(feature.weights(), path + ".weights");
    for (const std::string& column : feature.columns()) {
      declared.Check(column, columns_path);
      if (column == data.label()) {
        throw SpecError(columns_path, fmt::format("\"{}\" is the label, so the model would be told "
                                                  "the answer. Remove it from the features.",
                                                  column));
      }
      if (feature.has_embedding()) tables.Add(column, feature.embedding(), path);
    }
  }
}

}  // namespace tessera
