#include "pipeline/model/exported/module_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <system_error>

namespace tessera {
namespace {

constexpr const char* kProgramKey = "tessera.program";

ModuleError NotAModule() {
  return ModuleError(
      "it is not a whole file of tessera.exported.save. Write the module with that function; files "
      "of torch.save and torch.export.save hold pickles, and are never read.");
}

ReadOnlyFile Open(const std::string& path) {
  try {
    return ReadOnlyFile(path);
  } catch (const std::system_error& error) {
    throw ModuleError(fmt::format("it cannot be opened: {}. Correct the path or its permissions.",
                                  error.code().message()));
  }
}

SafetensorsContents ContentsOf(const ReadOnlyFile& file) {
  try {
    return ReadSafetensorsContents(file);
  } catch (const std::system_error& error) {
    throw ModuleError(
        fmt::format("it cannot be read: {}. Check the file and its disk.", error.code().message()));
  } catch (const std::runtime_error&) {
    throw NotAModule();
  }
}

}  // namespace

ModuleFile::ModuleFile(const std::string& path) : file_(Open(path)), contents_(ContentsOf(file_)) {
  if (!contents_.metadata.contains(kProgramKey)) throw NotAModule();
}

const std::string& ModuleFile::program_text() const {
  return contents_.metadata.at(kProgramKey);
}

void ModuleFile::RequireWeightsOf(const TracedProgram& program) const {
  for (const TracedWeight& weight : program.weights) {
    const auto stored = contents_.tensors.find(weight.name);
    if (stored != contents_.tensors.end() && stored->second.info.shape == weight.shape &&
        TypeNameOf(stored->second.info) == TypeNameOf(Dtype::kFp32)) {
      continue;
    }
    throw DamagedProgram(fmt::format("the file lacks its weight {} as float32 of the shape {}",
                                     weight.name, FormatShape(weight.shape)));
  }
}

void ModuleFile::Read(const std::string& weight, int64_t first, std::span<float> values) const {
  const int64_t offset = contents_.tensors.at(weight).offset + first * int64_t{sizeof(float)};
  file_.Read(offset, std::as_writable_bytes(values));
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  throw ModuleError(fmt::format(
      "{}: the weight {} holds a value that is not finite. Correct it, and save the module again.",
      file_.path().string(), weight));
}

}  // namespace tessera
