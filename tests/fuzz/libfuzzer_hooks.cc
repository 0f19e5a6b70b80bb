// What libFuzzer calls. Its last argument is the corpus folder, to which the seeds are added.

#include <cstddef>
#include <cstdint>
#include <fstream>

#include "tests/fuzz/fuzz_target.h"

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int count = 0;
  for (const std::string& seed : tessera::FuzzSeeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(count++)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  tessera::FuzzOne({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
