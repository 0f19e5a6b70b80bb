// PackRows and UnpackRows.

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/kernels/tables.h"

namespace tessera {
namespace {

using reference::Bounded;

constexpr std::array kArrays = {&TileContents::weights, &TileContents::first_state,
                                &TileContents::second_state};

// Lists of rows of `tables`, and where each of their floats belongs in a packed buffer.
class Packing {
 public:
  Packing(Trial& trial, Tables& tables, bool with_state = true)
      : trial_(trial), tables_(tables), with_state_(with_state) {}

  // Unless `listed`, the rows must be consecutive.
  void AddList(int32_t tile, std::vector<int64_t> rows, bool listed) {
    size_ += trial_.OneOf({0, 0, 4});
    RowList list = {.count = std::ssize(rows), .packed_offset = size_, .tile = tile};
    const int32_t width = tables_.tile(tile).shape().width;
    const OptimizerKind optimizer =
        with_state_ ? tables_.tile(tile).view().optimizer.kind : OptimizerKind::kSgd;
    const StateWidths state = StateWidthsOf(optimizer, width);
    const std::array<int64_t, 3> widths = {width, state.first, state.second};
    for (int array = 0; array < 3; ++array) {
      for (const int64_t row : rows) {
        const int64_t first = tables_.tile(tile).SlotOfRow(row) * widths[array];
        for (int32_t column = 0; column < widths[array]; ++column) {
          elements_.push_back({size_++, tile, array, row, column, first + column});
        }
      }
      while (size_ % 4 != 0) {
        gaps_.push_back(size_++);
      }
    }
    REQUIRE(size_ - list.packed_offset == PackedFloats(list.count, width, optimizer));
    if (listed) {
      rows.insert(rows.begin(), -1);
      list.rows = rows_.emplace_back(rows).data() + 1;
    } else if (!rows.empty()) {
      list.first_row = rows.front();
    }
    lists_.push_back(list);
  }

  // Adds a range of the tile's rows, and some of the others in a random order.
  void AddRandomLists(int32_t tile) {
    std::vector<int64_t> rows(tables_.tile(tile).shape().rows);
    std::iota(rows.begin(), rows.end(), 0);
    const auto begin = rows.begin() + trial_.Integer(0, std::ssize(rows));
    const auto end = begin + trial_.Integer(0, rows.end() - begin);
    AddList(tile, {begin, end}, /*listed=*/false);
    rows.erase(begin, end);
    for (int64_t index = 0; index < std::ssize(rows); ++index) {
      std::swap(rows[index], rows[trial_.Integer(0, index)]);
    }
    rows.resize(trial_.Integer(std::ssize(rows) / 2, std::ssize(rows)));
    AddList(tile, rows, /*listed=*/true);
  }

  // Returns the packed buffer.
  std::vector<float> CheckPack() {
    const std::vector<TileContents> contents = tables_.ReadAll();
    Operand packed = Operand::RandomVector(trial_, size_);
    WithRows(packed.data(),
             [&](const PackedRows& rows) { trial_.kernels().PackRows(rows, trial_.stream()); });
    std::vector<Bounded>& expected = packed.expected().memory;
    for (const Element& element : elements_) {
      expected[element.offset] = {(contents[element.tile].*kArrays[element.array])[element.index]};
    }
    for (const int64_t gap : gaps_) {
      expected[gap] = {0};
    }
    packed.Check(trial_, "packed");
    return trial_.Read(packed.data(), size_);
  }

  // Returns the two sums of squares.
  std::vector<float> Unpack(const std::vector<float>& values, float divisor, int64_t step) {
    Operand packed = Operand::Vector(values);
    const Operand squares = Operand::RandomVector(trial_, 2);
    DeviceArray<uint8_t> workspace;
    WithRows(packed.data(), [&](const PackedRows& rows) {
      workspace = DirtyMemory(trial_.kernels().UnpackWorkspaceBytes(rows));
      trial_.kernels().UnpackRows(rows, divisor, step, squares.data(), workspace.data(),
                                  trial_.stream());
    });
    packed.Check(trial_, "packed");
    return trial_.Read(squares.data(), 2);
  }

  // All that is not listed must stay exactly as it was.
  void CheckUnpack(float divisor, int64_t step) {
    std::vector<float> packed(size_);
    std::ranges::generate(packed, [&] { return trial_.Real(); });
    std::vector<std::array<std::vector<Bounded>, 3>> expected;
    for (const TileContents& before : tables_.ReadAll()) {
      expected.push_back(
          {Exactly(before.weights), Exactly(before.first_state), Exactly(before.second_state)});
    }
    reference::Sum changes;
    reference::Sum values;
    for (const Element& element : elements_) {
      Bounded& target = expected[element.tile][element.array][element.index];
      Bounded value = Bounded{packed[element.offset]} / Bounded{divisor};
      if (element.array == 0) {
        changes.Add((value - target) * (value - target));
        values.Add(value * value);
        value = StoredWeight(value, tables_.tile(element.tile).shape(), ~step, element.row,
                             element.column);
      }
      target = value;
    }
    RequireWithin("squares", Unpack(packed, divisor, step),
                  std::array{changes.Total(), values.Total()});
    const std::vector<TileContents> after = tables_.ReadAll();
    for (int32_t tile = 0; tile < tables_.size(); ++tile) {
      for (int array = 0; array < 3; ++array) {
        CAPTURE(tile, array);
        RequireWithin("unpacked", after[tile].*kArrays[array], expected[tile][array]);
      }
    }
  }

 private:
  struct Element {
    int64_t offset;  // In the packed buffer.
    int32_t tile;
    int array;
    int64_t row;
    int32_t column;
    int64_t index;  // In the array of TileContents.
  };

  void WithRows(float* packed, const std::function<void(const PackedRows&)>& call) {
    const MirroredArray<TileView> tiles(tables_.Views());
    const MirroredArray<RowList> lists(lists_);
    call({tiles.view(), lists.view(), with_state_, packed});
    backend::Synchronize(trial_.stream());
  }

  Trial& trial_;
  Tables& tables_;
  bool with_state_;
  std::vector<RowList> lists_;
  std::vector<DeviceArray<int64_t>> rows_;
  std::vector<Element> elements_;
  std::vector<int64_t> gaps_;
  int64_t size_ = 0;
};

// Every 16-bit pattern of a half, or as many spread over a float's. NaNs become -0.
std::vector<float> AllKindsOfValues(Dtype dtype) {
  std::vector<float> values;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const auto half = static_cast<uint16_t>(bits);
    float value = FloatFromBits(bits << 16 | bits);
    if (dtype != Dtype::kFp32) {
      value = dtype == Dtype::kFp16 ? ToFloat(Fp16{half}) : ToFloat(Bf16{half});
    }
    values.push_back(std::isnan(value) ? -0.0F : value);
  }
  return values;
}

bool SameBits(const std::vector<float>& left, const std::vector<float>& right) {
  return std::ranges::equal(left, right, [](float a, float b) { return BitsOf(a) == BitsOf(b); });
}

TEST_CASE("Random lists are packed and unpacked", "[packed_rows]") {
  RunTrials(Scaled(40, 6), [](Trial& trial) {
    std::vector<TileShape> shapes(trial.Integer(1, 5));
    std::ranges::generate(shapes, [&] { return RandomShape(trial); });
    Tables tables =
        Tables::WithOptimizers(trial, {{RandomOptimizer(trial)}, {RandomOptimizer(trial)}}, shapes);
    Packing packing(trial, tables, /*with_state=*/!trial.OneIn(5));
    for (int32_t tile = tables.size() - 1; tile >= 0; --tile) {
      if (!trial.OneIn(6)) packing.AddRandomLists(tile);
    }
    packing.CheckPack();
    packing.CheckUnpack(static_cast<float>(trial.Integer(1, 7)),
                        trial.OneOf({0, 1, int64_t{1} << 33}));
  });
}

TEST_CASE("Every dtype is packed with every optimizer's state", "[packed_rows]") {
  for (const OptimizerKind optimizer : kOptimizers) {
    CAPTURE(optimizer);
    RunTrials(1, [&](Trial& trial) {
      std::vector<TileShape> shapes;
      for (const int32_t width : {3, 12, 40}) {
        for (const Dtype dtype : kDtypes) {
          shapes.push_back(
              {.rows = 6, .width = width, .dtype = dtype, .first_row = 9, .first_column = 5});
        }
      }
      Tables tables(trial, {.kind = optimizer}, shapes);
      Packing packing(trial, tables);
      for (int32_t tile = 0; tile < tables.size(); ++tile) {
        packing.AddList(tile, {5, 0, 3}, /*listed=*/true);
        packing.AddList(tile, {1, 2}, /*listed=*/false);
      }
      packing.CheckPack();
      packing.CheckUnpack(3, 7);
    });
  }
}

TEST_CASE("Packing may have no tiles, lists or rows", "[packed_rows]") {
  RunTrials(1, [](Trial& trial) {
    const auto check = [](Packing& packing) {
      packing.CheckPack();
      packing.CheckUnpack(2, 1);
    };
    Tables no_tiles(trial, {}, {});
    Packing nothing(trial, no_tiles);
    check(nothing);
    Tables tables(trial, {.kind = OptimizerKind::kAdam}, {{.rows = 0}, {.rows = 3, .width = 5}});
    Packing packing(trial, tables);
    check(packing);
    packing.AddList(0, {}, /*listed=*/false);
    packing.AddList(1, {}, /*listed=*/true);
    check(packing);
  });
}

TEST_CASE("Long lists, and hundreds of lists, are shared among threads", "[packed_rows]") {
  RunTrials(1, [](Trial& trial) {
    std::vector<TileShape> shapes(Scaled(300, 120), {.rows = 5, .width = 4});
    shapes[0] = {.rows = Scaled(2500, 200), .width = 64};
    shapes[1] = {.rows = Scaled(9000, 900), .width = 3, .dtype = Dtype::kFp16};
    Tables tables(trial, {.kind = OptimizerKind::kRowwiseAdagrad}, shapes);
    Packing packing(trial, tables);
    for (int32_t tile = 0; tile < tables.size(); ++tile) {
      packing.AddRandomLists(tile);
    }
    packing.CheckPack();
    packing.CheckUnpack(2, 1);
  });
}

TEST_CASE("Packed rows may lie past element 2^32", "[packed_rows]") {
  RunTrials(1, [](Trial& trial) {
    constexpr int64_t kRow32 = (int64_t{1} << 32) / 128;
    Tables tables(trial, {.kind = OptimizerKind::kRowwiseAdagrad},
                  {{.rows = kRow32 + 9,
                    .width = 128,
                    .dtype = Dtype::kBf16,
                    .only_rows = {0, 1, kRow32 / 2, kRow32 - 1, kRow32, kRow32 + 1, kRow32 + 8}}});
    Packing packing(trial, tables);
    packing.AddList(0, {kRow32 + 8, kRow32 / 2, kRow32 + 1}, /*listed=*/true);
    packing.AddList(0, {kRow32 - 1, kRow32}, /*listed=*/false);
    packing.CheckPack();
    packing.CheckUnpack(2, 1);
  });
}

TEST_CASE("Unpacking with divisor 1 restores every bit", "[packed_rows]") {
  for (const Dtype dtype : kDtypes) {
    // The second width allows no wide access.
    for (const int32_t width : {64, 2}) {
      CAPTURE(dtype, width);
      RunTrials(1, [&](Trial& trial) {
        const TileContents contents = {.weights = AllKindsOfValues(dtype),
                                       .first_state = AllKindsOfValues(Dtype::kFp32)};
        std::vector<int64_t> rows(contents.weights.size() / width);
        std::iota(rows.begin(), rows.end(), 0);
        Tables tables(trial, {.kind = OptimizerKind::kAdagrad},
                      {{.rows = std::ssize(rows), .width = width, .dtype = dtype}});
        const TileContents others = tables.tile(0).Read(trial);
        tables.tile(0).Write(contents);
        Packing packing(trial, tables);
        packing.AddList(0, rows, /*listed=*/true);
        const std::vector<float> packed = packing.CheckPack();
        tables.tile(0).Write(others);
        packing.Unpack(packed, 1, 5);
        const TileContents restored = tables.tile(0).Read(trial);
        REQUIRE(SameBits(restored.weights, contents.weights));
        REQUIRE(SameBits(restored.first_state, contents.first_state));
      });
    }
  }
}

}  // namespace
}  // namespace tessera
