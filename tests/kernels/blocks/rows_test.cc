#include <catch2/catch_test_macros.hpp>

#include "kernels/random.h"
#include "tests/kernels/blocks/block_trial.h"

namespace tessera {
namespace {

using reference::Array;
using reference::Bounded;

using RowCheck = void (*)(Trial& trial, int64_t rows, int64_t width);

// Small shapes, and one that the CPU shares among threads.
void CheckShapes(RowCheck check) {
  RunTrials(Scaled(24, 8), [=](Trial& trial) {
    const int64_t rows = trial.Integer(0, 10);
    const int64_t width = RandomWidth(trial);
    CAPTURE(rows, width);
    check(trial, rows, width);
  });
  RunTrials(1, [=](Trial& trial) { check(trial, Scaled(700, 20), 100); });
}

Bounded DotOf(const Array& left, const Array& right, int64_t row) {
  return SumOver(left.columns,
                 [&](int64_t column) { return left(row, column) * right(row, column); });
}

void CheckUnitRows(Trial& trial, int64_t rows, int64_t width) {
  Operand input = Operand::RandomMatrix(trial, rows, width);
  input.Fill([&](int64_t row, int64_t) { return row == 2 ? 0 : trial.Real(); });
  Operand output = Operand::RandomMatrix(trial, rows, width);
  Operand gradient = Operand::RandomMatrix(trial, rows, width);
  RunOperation(trial, UnitRows{input.matrix(), output.matrix()});
  RunOperation(trial, UnitRowsBackward{input.matrix(), gradient.matrix(), gradient.matrix()});
  const Array& values = input.expected();
  for (int64_t row = 0; row < rows; ++row) {
    const Bounded norm = row == 2 ? Exact(1e-12F) : Sqrt(DotOf(values, values, row));
    const Bounded along = DotOf(values, gradient.expected(), row) / norm;
    for (int64_t column = 0; column < width; ++column) {
      const Bounded unit = values(row, column) / norm;
      output.expected()(row, column) = unit;
      Bounded& result = gradient.expected()(row, column);
      result = (result - unit * along) / norm;
    }
  }
  output.Check(trial, "output");
  gradient.Check(trial, "gradient");
}

TEST_CASE("Unit rows match the reference", "[blocks]") {
  CheckShapes(CheckUnitRows);
}

void CheckRowDots(Trial& trial, int64_t rows, int64_t width) {
  Operand left = Operand::RandomMatrix(trial, rows, width);
  Operand right = Operand::RandomMatrix(trial, rows, width);
  Operand dots = Operand::RandomMatrix(trial, rows, 1);
  const float scale = trial.Real();
  RunOperation(trial, RowDots{left.matrix(), right.matrix(), scale, dots.matrix()});
  for (int64_t row = 0; row < rows; ++row) {
    dots.expected()(row, 0) = Exact(scale) * DotOf(left.expected(), right.expected(), row);
  }
  dots.Check(trial, "dots");

  RunOperation(trial, ScaleRows{left.matrix(), dots.matrix(), scale, right.matrix()});
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      right.expected()(row, column) =
          Exact(scale) * dots.expected()(row, 0) * left.expected()(row, column);
    }
  }
  right.Check(trial, "scaled rows");
}

TEST_CASE("Rows' dot products match the reference", "[blocks]") {
  CheckShapes(CheckRowDots);
}

void CheckLayerNorm(Trial& trial, int64_t rows, int64_t width) {
  constexpr float kEpsilon = 1e-3F;
  const auto random = [&] { return Operand::RandomMatrix(trial, rows, width); };
  Operand input = random();
  // Row 1 has a mean far above its deviation, and row 2 has no deviation.
  input.Fill([&](int64_t row, int64_t) { return row == 2 ? 0 : trial.Real() + (row == 1) * 99; });
  Operand weight = Operand::RandomVector(trial, width);
  Operand bias = Operand::RandomVector(trial, width);
  Operand output = random();
  Operand gradient = random();
  Operand terms = random();
  Operand input_gradient = random();
  const bool with_input_gradient = !trial.OneIn(4);
  RunOperation(
      trial, NormalizeRows{input.matrix(), weight.data(), bias.data(), kEpsilon, output.matrix()});
  RunOperation(trial,
               NormalizeRowsBackward{input.matrix(), weight.data(), kEpsilon, gradient.matrix(),
                                     terms.matrix(),
                                     with_input_gradient ? input_gradient.matrix() : Matrix()});

  const auto mean_of = [&](const auto& term) { return SumOver(width, term) / Exact(width); };
  for (int64_t row = 0; row < rows; ++row) {
    const Bounded mean = mean_of([&](int64_t column) { return input.expected()(row, column); });
    const auto centered = [&](int64_t column) { return input.expected()(row, column) - mean; };
    const Bounded deviation =
        Sqrt(mean_of([&](int64_t column) { return centered(column) * centered(column); }) +
             Exact(kEpsilon));
    const auto standard = [&](int64_t column) { return centered(column) / deviation; };
    const auto passed = [&](int64_t column) {
      return gradient.expected()(row, column) * weight.expected()(0, column);
    };
    const Bounded shift = mean_of(passed);
    const Bounded slope =
        mean_of([&](int64_t column) { return passed(column) * standard(column); });
    for (int64_t column = 0; column < width; ++column) {
      output.expected()(row, column) =
          standard(column) * weight.expected()(0, column) + bias.expected()(0, column);
      terms.expected()(row, column) = gradient.expected()(row, column) * standard(column);
      if (!with_input_gradient) continue;
      input_gradient.expected()(row, column) =
          (passed(column) - shift - standard(column) * slope) / deviation;
    }
  }
  output.Check(trial, "output");
  terms.Check(trial, "weight terms");
  input_gradient.Check(trial, "input gradient");
}

TEST_CASE("Layer normalization matches the reference", "[blocks]") {
  CheckShapes(CheckLayerNorm);
}

void CheckDropout(Trial& trial, int64_t rows, int64_t width) {
  const double rate = static_cast<double>(trial.Integer(0, 9)) / 10;
  const uint64_t key = trial.Integer(0, int64_t{1} << 62);
  const std::vector<int64_t> place = {trial.Integer(0, int64_t{1} << 40), trial.Integer(0, 9999)};
  const DeviceArray<int64_t> on_device(place);
  Operand values = Operand::RandomMatrix(trial, rows, width);
  RunOperation(trial, DropValues{values.matrix(), rate, key, on_device.data(), on_device.data() + 1,
                                 values.matrix()});
  double dropped = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const uint64_t row_key = DeriveKey(DeriveKey(key, place[0]), place[1] + row);
    for (int64_t column = 0; column < width; ++column) {
      const bool is_dropped = RandomBits(row_key, column) < std::floor(rate * 0x1p32);
      Bounded& value = values.expected()(row, column);
      value = is_dropped ? Exact(0) : value / Exact(1 - rate);
      dropped += is_dropped ? 1 : 0;
    }
  }
  values.Check(trial, "values");
  const auto count = static_cast<double>(rows * width);
  REQUIRE(std::abs(dropped - rate * count) <= 1 + 5 * std::sqrt(count * rate * (1 - rate)));
}

TEST_CASE("Dropout follows its key, the step and the sample's place", "[blocks]") {
  CheckShapes(CheckDropout);
}

// Coarse values make every sum exact, so the reference can add up pair by pair.
void CheckFieldPairs(Trial& trial, int64_t rows, int64_t width) {
  const int64_t fields = width == 1 ? trial.Integer(2, 90) : trial.Integer(2, 4);
  const int64_t outputs = trial.OneIn(2) ? 1 : width;
  const auto coarse = [&](int64_t columns) {
    Operand operand = Operand::RandomMatrix(trial, rows, columns);
    operand.Fill([&](int64_t, int64_t) { return trial.Coarse(); });
    return operand;
  };
  Operand input = coarse(fields * width);
  const Operand sums = coarse(width);
  Operand output = coarse(outputs);
  Operand gradient = coarse(outputs);
  Operand input_gradient = coarse(fields * width);
  RunOperation(trial, FieldPairs{input.matrix(), sums.matrix(), output.matrix()});
  RunOperation(trial, FieldPairsBackward{input.matrix(), sums.matrix(), gradient.matrix(),
                                         input_gradient.matrix()});
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<double> totals(outputs);
    for (int64_t place = 0; place < fields * width; ++place) {
      double derivative = 0;
      for (int64_t other = place % width; other < fields * width; other += width) {
        const double value = input.expected()(row, other).value;
        if (other < place) totals[place % outputs] += value * input.expected()(row, place).value;
        if (other != place) derivative += value * gradient.expected()(row, place % outputs).value;
      }
      input_gradient.expected()(row, place) = Exact(derivative);
    }
    for (int64_t column = 0; column < outputs; ++column) {
      output.expected()(row, column) = Exact(totals[column]);
    }
  }
  output.Check(trial, "output");
  input_gradient.Check(trial, "input gradient");
}

TEST_CASE("Factorization machines sum the products of all pairs", "[blocks]") {
  CheckShapes(CheckFieldPairs);
  RunTrials(3, [](Trial& trial) { CheckFieldPairs(trial, 9, 1); });
}

}  // namespace
}  // namespace tessera
