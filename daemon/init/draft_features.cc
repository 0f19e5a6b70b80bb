#include "daemon/init/draft_features.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/init/dense_transforms.h"
#include "daemon/init/value_counts.h"
#include "daemon/spec/field_checks.h"

namespace tessera {
namespace {

using Kind = ColumnRole::Kind;

constexpr int64_t kLongestList = 256;
constexpr int kBuckets = 16;
constexpr int kMostBucketized = 32;

// Room for 16 times the ids, so that few share a row, but of large tables only for twice.
int64_t RowsFor(double distinct_ids) {
  constexpr double kLeast = 1000;
  constexpr double kLarge = 2e6;
  const double wanted = std::max({kLeast, std::min(16 * distinct_ids, kLarge), 2 * distinct_ids});
  const double unit = std::pow(10.0, std::floor(std::log10(wanted)));
  return std::llround(std::ceil(wanted / unit) * unit);
}

v1::FeatureSpec& AddFeature(const std::string& column, std::string_view comment, JobDraft& draft) {
  draft.comments[ElementPath("features", draft.job.features_size())] = comment;
  v1::FeatureSpec& feature = *draft.job.add_features();
  feature.add_columns(column);
  feature.set_literal(column.find("..") != std::string::npos);
  return feature;
}

void AddDense(const ChosenColumn& chosen, JobDraft& draft) {
  const std::vector<double> sorted = SortedNumbers(*chosen.column);
  const size_t rows = chosen.column->offsets.size() - 1;
  const double missing = 1 - static_cast<double>(sorted.size()) / static_cast<double>(rows);
  std::string comment = "Dense: " + chosen.role.reason;
  if (missing > 0) comment += fmt::format(", and missing in {:.2g}% of the rows", 100 * missing);
  AddDenseTransforms(sorted, missing > 0, AddFeature(chosen.column->name, comment + ".", draft));
}

void AddSparse(const ChosenColumn& chosen, JobDraft& draft) {
  const ColumnRole& role = chosen.role;
  const double distinct = RoundLike(role.distinct_ids, std::max(role.distinct_ids, 10.0), 2);
  v1::FeatureSpec& feature =
      AddFeature(chosen.column->name,
                 fmt::format("Ids: {}; about {:.0f} distinct.", role.reason, distinct), draft);
  feature.set_separator(role.separator);
  if (role.longest_list > kLongestList) {
    v1::Transform::Truncate& truncate = *feature.add_transforms()->mutable_truncate();
    truncate.set_max_length(kLongestList);
    truncate.set_keep(v1::Transform::Truncate::LAST);
  }
  feature.add_transforms()->mutable_hash();
  v1::EmbeddingSpec& embedding = *feature.mutable_embedding();
  embedding.set_rows(RowsFor(role.distinct_ids));
  embedding.set_dim(kDraftDim);
  if (role.kind == Kind::kList) embedding.set_pooling(v1::EmbeddingSpec::MEAN);
}

void AddBuckets(const SurveyedColumn& column, JobDraft& draft) {
  const std::vector<double> cuts = CutsOf(SortedNumbers(column), kBuckets);
  v1::FeatureSpec& feature =
      AddFeature(column.name, "Ids: its ranges, since the data has no ids of its own.", draft);
  v1::Transform::Bucketize& bucketize = *feature.add_transforms()->mutable_bucketize();
  bucketize.mutable_boundaries()->Assign(cuts.begin(), cuts.end());
  feature.mutable_embedding()->set_rows(std::ssize(cuts) + 1);
  feature.mutable_embedding()->set_dim(kDraftDim);
}

}  // namespace

void AddDraftFeatures(std::span<const ChosenColumn> columns, JobDraft& draft) {
  for (const ChosenColumn& chosen : columns) {
    if (chosen.role.kind == Kind::kDense) AddDense(chosen, draft);
  }
  const int dense = draft.job.features_size();
  for (const ChosenColumn& chosen : columns) {
    if (chosen.role.kind == Kind::kId || chosen.role.kind == Kind::kList) AddSparse(chosen, draft);
  }
  if (draft.job.features_size() > dense) return;
  for (const ChosenColumn& chosen : columns) {
    if (chosen.role.kind == Kind::kDense && draft.job.features_size() < dense + kMostBucketized) {
      AddBuckets(*chosen.column, draft);
    }
  }
}

}  // namespace tessera
