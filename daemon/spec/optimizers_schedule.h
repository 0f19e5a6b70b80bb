#pragma once

#include <string>

#include "proto/optimizer_spec.pb.h"

namespace tessera {

// Throws SpecError. The defaults of `decay_start` and `decay_end` follow other fields, and so stay
// unwritten.
void NormalizeSchedule(v1::LrSchedule& schedule, const std::string& path);

}  // namespace tessera
