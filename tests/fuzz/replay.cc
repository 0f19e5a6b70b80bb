// A fuzz target as a quick test that gives the same result every time.

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>

#include "tests/fuzz/fuzz_target.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr int kMutants = 3000;

constexpr auto kNumbers = std::to_array<std::string_view>(
    {"0", "-1", "1", "2147483647", "2147483648", "4294967296", "9223372036854775807",
     "9223372036854775808", "18446744073709551615", "1e308", "0.5", "null"});

// The seeds, and the inputs that once found a fault.
std::vector<std::string> Corpus() {
  std::vector<std::string> inputs = FuzzSeeds();
  const char* const folder = std::getenv("FUZZ_CORPUS");
  if (folder == nullptr || !fs::is_directory(folder)) return inputs;
  std::vector<fs::path> files(fs::directory_iterator(folder), fs::directory_iterator{});
  std::ranges::sort(files);
  for (const fs::path& path : files) {
    std::ifstream file(path, std::ios::binary);
    inputs.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  return inputs;
}

void ReplaceNextNumber(std::string& input, size_t from, std::string_view number) {
  constexpr char kDigits[] = "0123456789";
  const size_t first = input.find_first_of(kDigits, from);
  if (first == std::string::npos) return;
  input.replace(first, input.find_first_not_of(kDigits, first) - first, number);
}

void Mutate(std::string& input, const std::string& donor, std::mt19937& random) {
  const size_t place = random() % (input.size() + 1);
  const size_t length = 1 + random() % 24;
  switch (random() % 8) {
    case 0:
      input.erase(place, length);
      break;
    case 1:
      input.replace(place, 1, 1, static_cast<char>(random()));
      break;
    case 2:
      input.insert(place, donor, random() % (donor.size() + 1), length);
      break;
    case 3:
      input.resize(place);
      break;
    default:
      // Most often, since it keeps the syntax and so reaches the checks behind it.
      ReplaceNextNumber(input, place, kNumbers[random() % kNumbers.size()]);
  }
}

TEST_CASE("the corpus finds nothing") {
  const std::vector<std::string> corpus = Corpus();
  REQUIRE_FALSE(corpus.empty());
  for (const std::string& input : corpus) {
    CAPTURE(input);
    CHECK_NOTHROW(FuzzOne(input));
  }
}

TEST_CASE("mutants of the corpus find nothing") {
  const std::vector<std::string> corpus = Corpus();
  std::mt19937 random(1);
  for (int mutant = 0; mutant < kMutants; ++mutant) {
    std::string input = corpus[random() % corpus.size()];
    for (unsigned changes = 1 + random() % 3; changes > 0; --changes) {
      Mutate(input, corpus[random() % corpus.size()], random);
    }
    CAPTURE(mutant, input);
    REQUIRE_NOTHROW(FuzzOne(input));
  }
}

}  // namespace
}  // namespace tessera
