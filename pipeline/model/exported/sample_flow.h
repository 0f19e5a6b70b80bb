#pragma once

// A rank sees only its share of a batch. So a graph gives the same model on any number of ranks
// only if each sample's values come from that sample, and from sums over the whole batch.

#include <string_view>

#include "pipeline/model/exported/traced_program.h"

namespace tessera {

// Works out where each sample lies in each value, and marks training's global sums. Throws
// ModuleError for any other call that mixes samples, or that tells the size of a rank's batch or a
// sample's place in it. It relies on the stated shapes, which whoever runs the graph must check.
void FollowSamples(TracedGraph& graph, bool is_training);

// `what` the call does, as in "pairs samples with one another".
[[noreturn]] void RefuseMixing(const TracedCall& call, std::string_view what);

}  // namespace tessera
