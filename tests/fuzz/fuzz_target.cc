#include "tests/fuzz/fuzz_target.h"

#include <cstdlib>
#include <iostream>

#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {

void FuzzRequire(bool condition, std::string_view what) {
  if (condition) return;
  std::cerr << "a fuzz target requires: " << what << '\n';
  std::abort();
}

std::filesystem::path FuzzFile(std::string_view input) {
  static const ScratchFolder folder;
  // Truncating a file would make some file systems flush it.
  std::filesystem::remove(folder.path() / "input");
  return folder.Write("input", input);
}

}  // namespace tessera
