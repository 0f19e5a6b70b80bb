#pragma once

// The settings of preprocessing modules. The checks throw SpecError.

#include <functional>
#include <string>

#include "proto/job_spec.pb.h"

namespace tessera {

// Checks one transform's settings, and fills in their defaults.
void NormalizeTransform(v1::Transform& transform, const std::string& field);

// Normalizes a feature's `transforms`, and checks their order. `path` is the feature's.
void NormalizeFeatureTransforms(v1::FeatureSpec& feature, const std::string& path);

// Calls visit(file, field) for each vocabulary, in `postproc` and in `features`.
void ForEachVocabulary(v1::JobSpec& job,
                       const std::function<void(std::string&, const std::string&)>& visit);

}  // namespace tessera
