#include "serializer/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

namespace tessera {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr int64_t kLengthBytes = sizeof(uint64_t);
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// A header nests three deep.
constexpr int kMaxDepth = 8;
// In the order of Dtype.
constexpr std::array<std::string_view, 3> kDtypeNames = {"F32", "F16", "BF16"};

// What is wrong with a file, without its path.
class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

int64_t BytesOf(const TensorInfo& tensor) {
  int64_t bytes = SizeOf(tensor.dtype);
  for (const int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      throw Damage("tensor \"" + tensor.name + "\" has the shape " + FormatShape(tensor.shape));
    }
  }
  return bytes;
}

std::vector<int64_t> WholeNumbers(const Json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_unsigned)) {
    throw Damage("its header has a shape or an offset that is not a list of whole numbers");
  }
  return list.get<std::vector<int64_t>>();
}

StoredTensor ParseTensor(const std::string& name, const Json& entry, int64_t data_offset,
                         int64_t data_bytes) {
  const auto dtype_name = entry.at("dtype").get<std::string>();
  const auto* dtype = std::ranges::find(kDtypeNames, dtype_name);
  if (dtype == kDtypeNames.end()) {
    throw Damage("tensor \"" + name + "\" has the type " + dtype_name +
                 ", and only F32, F16 and BF16 are read");
  }
  const TensorInfo info = {name, WholeNumbers(entry.at("shape")),
                           static_cast<Dtype>(dtype - kDtypeNames.begin())};
  const std::vector<int64_t> range = WholeNumbers(entry.at("data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
      range[1] - range[0] != BytesOf(info)) {
    throw Damage("the offsets of tensor \"" + name + "\" do not fit its shape");
  }
  if (range[1] > data_bytes) throw Damage("it is cut short, within tensor \"" + name + "\"");
  return {info, data_offset + range[0]};
}

std::map<std::string, StoredTensor> ParseHeader(const ReadOnlyFile& file) {
  if (file.size() < kLengthBytes) throw Damage("it is too short for a header");
  uint64_t length = 0;
  file.Read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes || length > static_cast<uint64_t>(file.size() - kLengthBytes)) {
    throw Damage("it does not begin with a whole header");
  }
  std::string text(length, '\0');
  file.Read(kLengthBytes, std::as_writable_bytes(std::span(text)));
  const Json header = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw Damage("its header nests too deeply");
    return true;
  });
  if (!header.is_object()) throw Damage("its header is not a JSON object");

  const int64_t data_offset = kLengthBytes + std::ssize(text);
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) continue;
    tensors[name] = ParseTensor(name, entry, data_offset, file.size() - data_offset);
  }
  return tensors;
}

}  // namespace

std::string SafetensorsHeader(const std::vector<TensorInfo>& tensors,
                              const std::map<std::string, std::string>& metadata) {
  Json header = Json::object();
  header[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    const int64_t end = offset + BytesOf(tensor);
    header[tensor.name] = {{"dtype", kDtypeNames.at(static_cast<size_t>(tensor.dtype))},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

std::map<std::string, StoredTensor> ReadSafetensorsHeader(const ReadOnlyFile& file) {
  std::string cause;
  try {
    return ParseHeader(file);
  } catch (const Damage& damage) {
    cause = damage.what();
  } catch (const Json::exception&) {
    cause = "its header is not JSON with a dtype, shape and data_offsets for each tensor";
  }
  throw std::runtime_error(file.path().string() + ": cannot be read as safetensors: " + cause +
                           ". Write it again with safetensors.torch.save_file.");
}

std::string FormatShape(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  }
  return "[" + text + "]";
}

}  // namespace tessera
