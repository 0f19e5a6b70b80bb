#pragma once

#include <span>

#include "proto/job_spec.pb.h"

namespace tessera {

// Adds the transforms that bring numbers like these to a mean of 0 and a spread of 1, without far
// outliers. `sorted` rises, and has two values or more.
void AddDenseTransforms(std::span<const double> sorted, bool has_missing, v1::FeatureSpec& feature);

// `number` to so many significant digits of `size`, which is above 0.
double RoundLike(double number, double size, int digits);

}  // namespace tessera
