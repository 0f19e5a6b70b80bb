#include "serializer/part_writer.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <limits>

#include "serializer/safetensors.h"
#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string RowNumbers(const std::vector<int64_t>& rows) {
  return {reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(int64_t)};
}

void Append(PartWriter& writer, const std::string& bytes) {
  writer.Append(std::as_bytes(std::span(bytes)));
}

const std::vector<StateTensor> kTensors = {{"t.weight", {10, 3}, Dtype::kFp16, 10, 3},
                                           {"t.sum", {10}, Dtype::kFp32, 10, 3, true}};
const std::vector<Piece> kPieces = {{{0, 1}, {0, 1, 0, 3}}, {{0}, {4, 10, 1, 2}, 2, 1}};
const std::vector<std::string> kArrays = {EncodeValues({1, 2, 3}, Dtype::kFp16),
                                          EncodeValues({4}, Dtype::kFp32), RowNumbers({5}),
                                          EncodeValues({6}, Dtype::kFp16)};

TEST_CASE("a part is a safetensors file of aligned arrays, whose keys say what they are") {
  SimulatedFileSystem files;
  PartWriter writer("/part", kTensors, kPieces, files);
  for (const std::string& array : kArrays)
    Append(writer, array);
  writer.Finish();

  const std::string contents = ContentsOf("/part", files);
  const auto tensors = ReadSafetensorsContents(ReadOnlyFile("/part", files)).tensors;
  const auto check = [&](const std::string& key, const std::string& type_and_shape,
                         const std::string& bytes, int64_t alignment) {
    CAPTURE(key);
    const StoredTensor& tensor = tensors.at(key);
    CHECK(TypeNameOf(tensor.info) + FormatShape(tensor.info.shape) == type_and_shape);
    CHECK(contents.substr(tensor.offset, bytes.size()) == bytes);
    CHECK(tensor.offset % alignment == 0);
  };
  check("0/t.weight[0:1,0:3]", "F16[1, 3]", kArrays[0], 2);
  check("padding/6", "U8[2]", std::string(2, '\0'), 1);
  check("0/t.sum[0:1,0:3]", "F32[1]", kArrays[1], 4);
  check("padding/12", "U8[4]", std::string(4, '\0'), 1);
  check("1/rows", "I64[1]", kArrays[2], 8);
  check("1/t.weight[4:10,1:2]@replica-2", "F16[1, 1]", kArrays[3], 2);
  CHECK(tensors.size() == 6);
  CHECK(contents.ends_with(kArrays[3]));
}

TEST_CASE("the file and its checksums do not depend on how the bytes are cut") {
  constexpr int64_t kCount = 100'000;
  std::vector<float> values(kCount);
  for (int64_t index = 0; index < kCount; ++index)
    values[index] = static_cast<float>(index);
  const std::string bytes = EncodeValues(values, Dtype::kFp32);
  const auto write = [&](size_t step) {
    SimulatedFileSystem files;
    PartWriter writer("/part", {{"t", {kCount}, Dtype::kFp32, kCount}}, {{{0}, {0, kCount, 0, 1}}},
                      files);
    for (size_t at = 0; at < bytes.size(); at += step)
      Append(writer, bytes.substr(at, step));
    const std::string part = writer.Finish();
    return part + ContentsOf("/part", files);
  };
  const size_t step = GENERATE(52, 65'536, 70'004);
  CHECK((write(step) == write(bytes.size())));
}

TEST_CASE("a NaN or an infinity is found in any place, and named by its row") {
  using Limits = std::numeric_limits<float>;
  const Dtype dtype = GENERATE(Dtype::kFp32, Dtype::kFp16, Dtype::kBf16);
  const float bad = GENERATE(Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity());
  const bool is_listed = GENERATE(false, true);
  constexpr int64_t kRows = 50;
  std::vector<int64_t> rows(kRows);
  for (int64_t row = 0; row < kRows; ++row)
    rows[row] = is_listed ? 2 * row + 1 : row;
  const auto write = [&](const std::vector<float>& values) {
    SimulatedFileSystem files;
    Piece piece = {{0}, {10, 10 + (is_listed ? 2 : 1) * kRows, 0, 3}};
    if (is_listed) piece.listed_rows = kRows;
    PartWriter writer("/part", {{"t", {200, 3}, dtype, 200, 3}}, {piece}, files);
    Append(writer, (is_listed ? RowNumbers(rows) : "") + EncodeValues(values, dtype));
    writer.Finish();
  };

  // The largest exponent that is still finite.
  const std::vector<float> good(3 * kRows, dtype == Dtype::kFp16 ? -65504.0F : -3.38e38F);
  CHECK_NOTHROW(write(good));
  for (size_t place = 0; place < good.size(); ++place) {
    std::vector<float> values = good;
    values[place] = bad;
    const std::string row = std::to_string(10 + rows[place / 3]);
    REQUIRE_THROWS_AS(write(values), NotFinite);
    REQUIRE_THROWS_WITH(write(values),
                        ContainsSubstring("\"t\"") && ContainsSubstring("row " + row + ","));
  }
}

TEST_CASE("bytes that do not fit the pieces are refused") {
  SimulatedFileSystem files;
  PartWriter writer("/part", kTensors, kPieces, files);
  CHECK_THROWS_WITH(Append(writer, "x"), ContainsSubstring("within a value"));
  Append(writer, kArrays[0] + kArrays[1]);
  CHECK_THROWS_WITH(writer.Finish(), ContainsSubstring("fewer bytes"));
  CHECK_THROWS_WITH(Append(writer, RowNumbers({6})), ContainsSubstring("row number 6"));
  CHECK_THROWS_WITH(Append(writer, RowNumbers({-1})), ContainsSubstring("row number -1"));
  CHECK_THROWS_WITH(Append(writer, kArrays[2] + kArrays[3] + "xx"),
                    ContainsSubstring("more bytes"));
  CHECK_THROWS_WITH(PartWriter("/part", kTensors, {{{0}, {0, 11, 0, 3}}}, files),
                    ContainsSubstring("not within \"t.weight\""));
}

}  // namespace
}  // namespace tessera
