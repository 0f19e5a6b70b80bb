#pragma once

// Whether a program fits a job. These throw ModuleError, with the cause and the remedy.

#include <string>
#include <vector>

#include "pipeline/model/exported/traced_program.h"
#include "pipeline/model/model.h"

namespace tessera {

void CheckDenseFeatures(const TracedProgram& program, const std::vector<std::string>& names);

// The job's feature for each of the program's.
std::vector<EmbeddedFeature> MatchFeatures(const TracedProgram& program,
                                           const std::vector<EmbeddedFeature>& features);

// The program's output for each head.
std::vector<int> MatchHeads(const TracedProgram& program, const std::vector<ModelHead>& heads);

}  // namespace tessera
