#include "pipeline/device/torch_cuda.h"

#include <dlfcn.h>

#include <cstdint>
#include <filesystem>

// Any function of libtorch_cpu.so would do.
extern "C" uint64_t aoti_torch_abi_version();

namespace tessera {
namespace {

std::string Load() {
  Dl_info cpu_library{};
  if (dladdr(reinterpret_cast<void*>(&aoti_torch_abi_version), &cpu_library) == 0) {
    return "LibTorch's folder is unknown";
  }
  const std::filesystem::path library =
      std::filesystem::path(cpu_library.dli_fname).replace_filename("libtorch_cuda.so");
  return dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr ? dlerror() : "";
}

}  // namespace

const std::string& LoadTorchCuda() {
  static const std::string kFailure = Load();
  return kFailure;
}

}  // namespace tessera
