#pragma once

// The seam between an exported module and LibTorch, which only the worker links.

#include <memory>
#include <vector>

#include "pipeline/model/exported/traced_program.h"
#include "pipeline/model/model.h"

namespace tessera {

// A program, fitted to a job.
struct ProgramBinding {
  std::shared_ptr<const TracedProgram> program;
  std::vector<EmbeddedFeature> features;  // For each of the program's.
  std::vector<ModelHead> heads;
  std::vector<int> outputs;  // For each head, the program's output that it reads.
};

// `weights` has one of the scope's parameters for each of the program's weights.
using ProgramBinder = std::unique_ptr<Model> (*)(const Scope& scope, const ProgramBinding& binding,
                                                 std::vector<const Parameter*> weights);

// The library :torch calls this before main, in every program that links it.
void SetProgramBinder(ProgramBinder binder);

}  // namespace tessera
