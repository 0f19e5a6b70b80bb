// Plants faults, and requires a report of each, so that a configuration that checks nothing cannot
// pass.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <climits>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

// Runs the fault in a child, which must fail, and returns what that printed.
std::string ReportOf(void (*fault)()) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    fault();
    _exit(0);
  }
  close(ends[1]);
  std::string report;
  for (char letter = 0; read(ends[0], &letter, 1) == 1;)
    report += letter;
  close(ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status != 0);
  return report;
}

volatile int value = INT_MAX;

void ReadPastTheEnd() {
  const auto numbers = std::make_unique<int[]>(1);
  value = numbers.get()[1];
}

void Overflow() {
  value = value + 1;
}

void Race() {
  const std::jthread other([] { value = 1; });
  value = 2;
}

TEST_CASE("the sanitizer in force reports planted faults") {
  const char* const sanitizer = std::getenv("SANITIZER");
  REQUIRE(sanitizer != nullptr);
  if (std::string(sanitizer) == "thread") {
    CHECK_THAT(ReportOf(Race), ContainsSubstring("ThreadSanitizer: data race"));
  } else {
    CHECK_THAT(ReportOf(ReadPastTheEnd), ContainsSubstring("heap-buffer-overflow"));
    CHECK_THAT(ReportOf(Overflow), ContainsSubstring("signed integer overflow"));
  }
}

}  // namespace
}  // namespace tessera
