#include "daemon/spec/modules.h"

#include <fmt/format.h>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/spec_error.h"
#include "proto/postproc_graph.h"

namespace tessera {
namespace {

using v1::Transform;

constexpr int kMaxTransforms = 32;
constexpr int64_t kMaxPositions = 65'536;
constexpr int64_t kMaxBagLength = (int64_t{1} << 31) - 1;
// The results are single precision.
constexpr double kLargestScale = 1e30;
constexpr double kSmallestScale = 1e-30;

void CheckBoundaries(const Transform::Bucketize& bucketize, const std::string& field) {
  const auto& boundaries = bucketize.boundaries();
  if (boundaries.empty()) {
    throw SpecError(field, "it is missing. List the numbers at which a new bucket begins.");
  }
  for (int index = 1; index < boundaries.size(); ++index) {
    if (boundaries[index] > boundaries[index - 1]) continue;
    throw SpecError(ElementPath(field, index),
                    fmt::format("{} is not above the {} before it. List the boundaries in rising "
                                "order, each once.",
                                boundaries[index], boundaries[index - 1]));
  }
}

void CheckClamp(const Transform::Clamp& clamp, const std::string& field) {
  if (!clamp.has_min() && !clamp.has_max()) {
    throw SpecError(field, "it has no limit. Give min, max or both.");
  }
  CheckNumber(field + ".min", clamp.min(), -kLargestScale, kLargestScale);
  CheckNumber(field + ".max", clamp.max(), -kLargestScale, kLargestScale);
  if (clamp.has_min() && clamp.has_max() && clamp.min() > clamp.max()) {
    throw SpecError(field + ".max", fmt::format("{} is below min, which is {}. Swap them.",
                                                clamp.max(), clamp.min()));
  }
}

void NormalizeTimeDecay(Transform::TimeDecay& decay, const std::string& field) {
  if (decay.ages().empty()) {
    throw SpecError(field + ".ages", "it is missing. Name the column with one age for each id.");
  }
  if (!decay.has_half_life()) decay.set_half_life(1);
  CheckNumber(field + ".half_life", decay.half_life(), kSmallestScale, kLargestScale);
}

// `before` is the transform that precedes it, or an empty one.
void CheckPlace(const Transform& transform, const Transform& before, const std::string& field) {
  if (transform.has_cross()) {
    throw SpecError(field,
                    "a cross has several inputs. Make it an entry of postproc, and name its output "
                    "in the feature's columns.");
  }
  if (transform.has_top_k()) {
    if (before.has_position_weights()) return;
    throw SpecError(field,
                    "top_k ranks ids by their position weights. Put it once, right after "
                    "position_weights.");
  }
  if (!IsTrained(before)) return;
  if (IsTrained(transform)) {
    throw SpecError(field, "a feature has only one position_weights or time_decay. Remove one.");
  }
  throw SpecError(field, fmt::format("trained transforms come last. Move {} in front of them.",
                                     KindName(transform)));
}

void CheckTrained(const v1::FeatureSpec& feature, const std::string& path) {
  if (!feature.weights().empty()) {
    throw SpecError(path + ".weights",
                    "the feature's ids already get trained weights. Remove it, or the trained "
                    "transforms.");
  }
  if (feature.embedding().pooling() == v1::EmbeddingSpec::MEAN) {
    throw SpecError(path + ".embedding.pooling",
                    "trained weights make a weighted sum. Use pooling: sum.");
  }
}

}  // namespace

void NormalizeTransform(Transform& transform, const std::string& field) {
  const std::string path = ChildPath(field, KindName(transform));
  switch (transform.kind_case()) {
    case Transform::KIND_NOT_SET:
      throw SpecError(field, "the transform is empty. Name one, such as hash or log1p.");
    case Transform::kStandardize: {
      Transform::Standardize& standardize = *transform.mutable_standardize();
      if (!standardize.has_std()) standardize.set_std(1);
      CheckNumber(path + ".mean", standardize.mean(), -kLargestScale, kLargestScale);
      CheckNumber(path + ".std", standardize.std(), kSmallestScale, kLargestScale);
      break;
    }
    case Transform::kBucketize:
      CheckBoundaries(transform.bucketize(), path + ".boundaries");
      break;
    case Transform::kClamp:
      CheckClamp(transform.clamp(), path);
      break;
    case Transform::kFillMissing:
      if (!transform.fill_missing().value().empty()) break;
      throw SpecError(path + ".value", "it is missing. Give what stands in for an empty cell.");
    case Transform::kTruncate:
      CheckCount(path + ".max_length", transform.truncate().max_length(), 1, kMaxBagLength);
      if (transform.truncate().keep() == Transform::Truncate::KEEP_UNSPECIFIED) {
        transform.mutable_truncate()->set_keep(Transform::Truncate::FIRST);
      }
      break;
    case Transform::kVocabulary:
      if (!transform.vocabulary().file().empty()) break;
      throw SpecError(path + ".file", "it is missing. Name a file with one entry on each line.");
    case Transform::kPositionWeights:
      CheckCount(path + ".max_length", transform.position_weights().max_length(), 1, kMaxPositions);
      break;
    case Transform::kTimeDecay:
      NormalizeTimeDecay(*transform.mutable_time_decay(), path);
      break;
    case Transform::kTopK:
      CheckCount(path + ".k", transform.top_k().k(), 1, kMaxBagLength);
      break;
    case Transform::kHash:
    case Transform::kLog1P:
    case Transform::kCross:
      break;
  }
}

void NormalizeFeatureTransforms(v1::FeatureSpec& feature, const std::string& path) {
  const std::string list = path + ".transforms";
  if (feature.transforms_size() > kMaxTransforms) {
    throw SpecError(list, fmt::format("there are {} transforms. Use at most {}.",
                                      feature.transforms_size(), kMaxTransforms));
  }
  const Transform* before = &Transform::default_instance();
  for (int index = 0; index < feature.transforms_size(); ++index) {
    Transform& transform = *feature.mutable_transforms(index);
    NormalizeTransform(transform, ElementPath(list, index));
    CheckPlace(transform, *before, ElementPath(list, index));
    before = &transform;
  }
  if (IsTrained(*before)) CheckTrained(feature, path);
}

void ForEachVocabulary(v1::JobSpec& job,
                       const std::function<void(std::string&, const std::string&)>& visit) {
  const auto visit_if_vocabulary = [&](Transform& transform, const std::string& field) {
    if (!transform.has_vocabulary()) return;
    visit(*transform.mutable_vocabulary()->mutable_file(), field + ".vocabulary.file");
  };
  for (int index = 0; index < job.postproc_size(); ++index) {
    if (!job.postproc(index).has_transform()) continue;
    visit_if_vocabulary(*job.mutable_postproc(index)->mutable_transform(),
                        ElementPath("postproc", index) + ".transform");
  }
  for (int entry = 0; entry < job.features_size(); ++entry) {
    auto& transforms = *job.mutable_features(entry)->mutable_transforms();
    for (int index = 0; index < transforms.size(); ++index) {
      visit_if_vocabulary(transforms[index],
                          ElementPath(ElementPath("features", entry) + ".transforms", index));
    }
  }
}

}  // namespace tessera
