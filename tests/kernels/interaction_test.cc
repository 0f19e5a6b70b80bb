#include <catch2/catch_test_macros.hpp>

#include "tests/kernels/trial.h"

namespace tessera {
namespace {

void CheckInteraction(Trial& trial, int64_t samples, int64_t features, int64_t dim) {
  CAPTURE(samples, features, dim);
  const auto random = [&](int64_t columns) {
    return Operand::RandomMatrix(trial, samples, columns);
  };
  Operand dense = random(dim);
  Operand embeddings = random(features * dim);
  const InteractionInputs inputs{dense.matrix(), embeddings.matrix()};
  const int64_t outputs = dim + features * (features + 1) / 2;

  Operand output = random(outputs);
  trial.kernels().Interact(inputs, output.matrix(), trial.stream());
  reference::Interact(dense.expected(), embeddings.expected(), output.expected());
  output.Check(trial, "output");

  Operand output_gradient = random(outputs);
  Operand dense_gradient = random(dim);
  Operand embeddings_gradient = random(features * dim);
  trial.kernels().InteractBackward(inputs, output_gradient.matrix(),
                                   {dense_gradient.matrix(), embeddings_gradient.matrix()},
                                   trial.stream());
  reference::InteractBackward(dense.expected(), embeddings.expected(), output_gradient.expected(),
                              dense_gradient.expected(), embeddings_gradient.expected());
  dense_gradient.Check(trial, "dense gradient");
  embeddings_gradient.Check(trial, "embeddings' gradient");
  dense.Check(trial, "dense");
  embeddings.Check(trial, "embeddings");
}

TEST_CASE("Random interactions match the reference", "[interaction]") {
  RunTrials(Scaled(80, 12), [](Trial& trial) {
    const int64_t samples = trial.Integer(1, 5);
    const int64_t features = trial.Integer(1, 14);
    CheckInteraction(trial, samples, features, trial.OneOf({1, 3, 4, 8, 16, 17, 24, 48, 63}));
  });
}

TEST_CASE("Interactions of common models match the reference", "[interaction]") {
  RunTrials(Scaled(2, 1), [](Trial& trial) {
    CheckInteraction(trial, Scaled(21, 2), 32, 128);
    CheckInteraction(trial, Scaled(150, 5), 26, 16);
  });
}

TEST_CASE("Interactions may be very wide, or have very many features", "[interaction]") {
  RunTrials(1, [](Trial& trial) {
    CheckInteraction(trial, 2, Scaled(70, 3), 1000);
    CheckInteraction(trial, 2, Scaled(300, 70), 5);
  });
}

TEST_CASE("Interactions may have no samples or no features", "[interaction]") {
  RunTrials(1, [](Trial& trial) {
    CheckInteraction(trial, 0, 3, 8);
    CheckInteraction(trial, 3, 0, 8);
  });
}

}  // namespace
}  // namespace tessera
