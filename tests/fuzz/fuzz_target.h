// A fuzz target is one file that defines FuzzSeeds and FuzzOne. The same file runs as an ordinary
// test, and under libFuzzer with `./dev fuzz`.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tessera {

// Valid inputs, from which the others are derived.
std::vector<std::string> FuzzSeeds();

// Parses the input, and catches only the errors that the parser promises. Anything else that
// escapes is a finding.
void FuzzOne(std::string_view input);

// Ends the process unless `condition` holds, so that no handler can swallow the finding.
void FuzzRequire(bool condition, std::string_view what);

// A file that holds `input` until the next call.
std::filesystem::path FuzzFile(std::string_view input);

}  // namespace tessera
