// Each check of the harness must fire on a planted bug, and stay quiet on the correct kernel.

#include <sys/wait.h>
#include <unistd.h>

#include <cuda_pipeline_primitives.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace tessera::gpu {
namespace {

using Catch::Matchers::ContainsSubstring;

void CallKernel(const std::function<void()>* body) {
  (*body)();
}

void RunGrid(LaunchShape shape, const std::function<void()>& body) {
  Launch("the test's kernel", CallKernel, shape, nullptr, &body);
}

// Runs the grid in a child process. Returns what that printed if it died, and nothing otherwise.
std::string SanitizerReport(LaunchShape shape, const std::function<void()>& body) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    RunGrid(shape, body);
    _exit(0);
  }
  close(ends[1]);
  std::string report;
  char buffer[4096];
  for (ssize_t size = 0; (size = read(ends[0], buffer, sizeof(buffer))) > 0;) {
    report.append(buffer, size);
  }
  close(ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status == 0 ? "" : "died: " + report;
}

TEST_CASE("every thread runs once, in an order that changes between launches") {
  const auto order = [] {
    std::vector<uint32_t> threads;
    RunGrid({7, 40}, [&] { threads.push_back(blockIdx.x * blockDim.x + threadIdx.x); });
    return threads;
  };
  std::vector<uint32_t> all(280);
  std::iota(all.begin(), all.end(), 0);
  std::vector<uint32_t> first = order();
  CHECK(first != order());
  CHECK(!std::ranges::is_sorted(first, {}, [](uint32_t thread) { return thread / 40; }));
  std::ranges::sort(first);
  CHECK(first == all);
}

TEST_CASE("a missing barrier gives wrong results, within one warp too") {
  const auto wrong_reads = [](bool barrier) {
    int wrong = 0;
    RunGrid({2, 32, 32}, [&] {
      SharedFloats()[threadIdx.x] = static_cast<float>(threadIdx.x);
      if (barrier) __syncthreads();
      wrong += SharedFloats()[threadIdx.x ^ 1] != static_cast<float>(threadIdx.x ^ 1);
    });
    return wrong;
  };
  CHECK(wrong_reads(true) == 0);
  CHECK(wrong_reads(false) == 32);
}

TEST_CASE("a divergent barrier fails the launch") {
  const auto some_leave = [] {
    if (threadIdx.x != 5) __syncthreads();
  };
  CHECK_THROWS_WITH(RunGrid({1, 64}, some_leave), ContainsSubstring("others never reach"));
  const auto two_barriers = [] {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  };
  CHECK_THROWS_WITH(RunGrid({1, 64}, two_barriers), ContainsSubstring("another barrier"));
  CHECK_NOTHROW(RunGrid({1, 64}, [] { __syncthreads(); }));
}

TEST_CASE("shuffles and ballots exchange values within their masks") {
  std::vector<uint32_t> sums(64);
  std::vector<uint32_t> thirds(64);
  std::vector<uint32_t> votes(64);
  RunGrid({1, 64}, [&] {
    const uint32_t mask = 0xFU << (threadIdx.x % 32 / 4 * 4);
    uint32_t sum = threadIdx.x;
    sum += __shfl_xor_sync(mask, sum, 2, 4);
    sums[threadIdx.x] = sum + __shfl_xor_sync(mask, sum, 1, 4);
    thirds[threadIdx.x] = __shfl_sync(mask, threadIdx.x, 2, 4);
    votes[threadIdx.x] = __ballot_sync(kWholeWarp, threadIdx.x % 30 == 3);
  });
  for (uint32_t thread = 0; thread < 64; ++thread) {
    CHECK(sums[thread] == thread / 4 * 16 + 6);
    CHECK(thirds[thread] == thread / 4 * 4 + 2);
    CHECK(votes[thread] == (thread < 32 ? 0x8 : 0x80000002));
  }
}

TEST_CASE("a wrong mask fails the launch") {
  CHECK_THROWS_WITH(RunGrid({1, 32}, [] { __shfl_sync(0xFFFF, 1, 0); }),
                    ContainsSubstring("not in its own mask"));
  CHECK_THROWS_WITH(RunGrid({1, 16}, [] { __shfl_sync(0xFFFF, 1, 20); }),
                    ContainsSubstring("outside its mask"));
  CHECK_THROWS_WITH(RunGrid({1, 20}, [] { __ballot_sync(kWholeWarp, 1); }),
                    ContainsSubstring("never come"));
  const auto one_leaves = [] {
    if (threadIdx.x != 9) __shfl_sync(kWholeWarp, 1, 0);
  };
  CHECK_THROWS_WITH(RunGrid({1, 32}, one_leaves), ContainsSubstring("never come"));
}

TEST_CASE("an asynchronous copy lands only when it is committed and awaited") {
  const Floats<4> source = {{1, 2, 3, 4}};
  std::vector<float> seen;
  RunGrid({1, 1, 4}, [&] {
    __pipeline_memcpy_async(SharedFloats(), &source, sizeof(source));
    __pipeline_wait_prior(0);
    seen.push_back(SharedFloats()[3]);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    seen.push_back(SharedFloats()[3]);
  });
  CHECK(std::isnan(seen.at(0)));
  CHECK(seen.at(1) == 4);
  const auto misaligned = [&] { __pipeline_memcpy_async(SharedFloats(), &source[1], 8); };
  CHECK_THROWS_WITH(RunGrid({1, 1, 4}, misaligned), ContainsSubstring("aligned bytes"));
}

TEST_CASE("a launch beyond a GPU's limits fails") {
  CHECK_NOTHROW(RunGrid({1, 1024, 12288}, [] {}));
  CHECK_THROWS_WITH(RunGrid({1, 1025}, [] {}), ContainsSubstring("1024 threads"));
  CHECK_THROWS_WITH(RunGrid({1, 32, 12289}, [] {}), ContainsSubstring("48 KiB"));
  CHECK_THROWS_WITH(RunGrid({kMaxBlocks + 1}, [] {}), ContainsSubstring("smaller batch"));
}

TEST_CASE("a bad access ends the process") {
  std::vector<float> values(32);
  const auto write_global = [&] { values.data()[threadIdx.x] = 1; };
  CHECK(SanitizerReport({1, 32}, write_global).empty());
  CHECK_THAT(SanitizerReport({1, 33}, write_global), ContainsSubstring("heap-buffer-overflow"));

  const auto write_shared = [] { SharedFloats()[threadIdx.x] = 1; };
  CHECK(SanitizerReport({1, 33, 33}, write_shared).empty());
  CHECK_THAT(SanitizerReport({1, 34, 33}, write_shared), ContainsSubstring("use-after-poison"));

  const auto load_pack = [&] { values[31] = Load<4>(&values[blockDim.x])[0]; };
  CHECK(SanitizerReport({1, 4}, load_pack).empty());
  CHECK_THAT(SanitizerReport({1, 2}, load_pack), ContainsSubstring("misaligned address"));
}

}  // namespace
}  // namespace tessera::gpu
