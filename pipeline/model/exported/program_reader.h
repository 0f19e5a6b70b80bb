#pragma once

#include <cstddef>
#include <string_view>

#include "pipeline/model/exported/traced_program.h"

namespace tessera {

inline constexpr size_t kMaxProgramBytes = 8 << 20;

// `json` may come from anywhere. The result calls only allowed operators, on values that exist by
// then, and its scores for a sample depend on no other sample. Throws ModuleError, with the cause
// and the remedy.
TracedProgram ReadProgram(std::string_view json);

}  // namespace tessera
