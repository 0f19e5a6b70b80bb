#pragma once

namespace tessera {

// The whole of `tessera-worker predict`, which `tessera predict` runs. argv[0] is "predict".
// Returns the exit code: 2 for bad usage, and 1 for any other failure.
int PredictMain(int argc, char** argv);

}  // namespace tessera
