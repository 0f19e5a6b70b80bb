#include <cstring>
#include <stdexcept>

#include "serializer/safetensors.h"
#include "tests/fuzz/fuzz_target.h"

namespace tessera {
namespace {

// Whatever is accepted can be written again, and reads the same.
void RequireRoundTrip(const SafetensorsContents& contents) {
  std::vector<TensorInfo> infos;
  int64_t data_bytes = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    infos.push_back(tensor.info);
    data_bytes += StoredBytes(tensor.info);
  }
  const std::string header = SafetensorsHeader(infos, contents.metadata);
  const SafetensorsContents again =
      ParseSafetensorsHeader(std::string_view(header).substr(sizeof(uint64_t)), data_bytes);
  FuzzRequire(again.metadata == contents.metadata, "the metadata survives");
  for (const TensorInfo& info : infos) {
    const TensorInfo& read = again.tensors.at(info.name).info;
    FuzzRequire(read.shape == info.shape && TypeNameOf(read) == TypeNameOf(info),
                "a tensor survives");
  }
}

void FuzzWholeFile(std::string_view input) {
  const ReadOnlyFile file(FuzzFile(input));
  SafetensorsContents contents;
  try {
    contents = ReadSafetensorsContents(file);
  } catch (const std::runtime_error& error) {
    FuzzRequire(std::string_view(error.what()).starts_with(file.path().native()),
                "a refusal names the file, and is no failed read");
    return;
  }
  for (const auto& [name, tensor] : contents.tensors) {
    FuzzRequire(tensor.offset >= 0 && StoredBytes(tensor.info) <= file.size() - tensor.offset,
                "a tensor lies within the file");
  }
  RequireRoundTrip(contents);
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const std::vector<TensorInfo> integers = {{"rows", {2}, {}, IntegerType::kI64},
                                            {"codes", {2, 3}, {}, IntegerType::kU8}};
  const std::vector<TensorInfo> floats = {
      {"scalar", {}}, {"empty", {0, 7}, Dtype::kFp16}, {"a \"name\"", {3, 1}, Dtype::kBf16}};
  return {SafetensorsHeader({}, {}), SafetensorsHeader(integers, {}) + std::string(22, 'x'),
          SafetensorsHeader(floats, {{"format", "pt"}}) + std::string(10, 'x')};
}

void FuzzOne(std::string_view input) {
  FuzzWholeFile(input);
  // Most changes leave the length before the header wrong, so it is also put right.
  const size_t end = input.rfind('}');
  if (end == std::string_view::npos || end < sizeof(uint64_t)) return;
  const uint64_t length = end + 1 - sizeof(uint64_t);
  std::string mended(input);
  std::memcpy(mended.data(), &length, sizeof(length));
  FuzzWholeFile(mended);
}

}  // namespace tessera
