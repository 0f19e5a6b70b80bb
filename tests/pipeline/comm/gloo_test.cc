#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <future>
#include <string>
#include <vector>

#include "pipeline/comm/network_interface.h"
#include "pipeline/comm/peer_error.h"
#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

// Some are empty.
std::string Letter(int from, int to) {
  return std::string((from + 2 * to) % 3 * 70'000, static_cast<char>('a' + 4 * from + to));
}

TEST_CASE("messages of any length reach their ranks, and sums are the same everywhere") {
  const int size = GENERATE(1, 2, 3);
  std::vector<std::vector<std::string>> received(size);
  std::vector<std::vector<float>> sums(size);
  RunRanks(size, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    std::vector<std::string> letters(size);
    for (int to = 0; to < size; ++to) {
      letters[to] = Letter(options.rank, to);
    }
    received[options.rank] = ExchangeMessages(*group, letters);
    sums[options.rank] = {1, static_cast<float>(options.rank)};
    group->AllReduce(sums[options.rank].data(), 2, nullptr);
    rendezvous.Leave();
  });
  for (int to = 0; to < size; ++to) {
    for (int from = 0; from < size; ++from) {
      CHECK(received[to][from] == Letter(from, to));
    }
    CHECK(sums[to] == std::vector<float>{1.0F * size, 0.5F * size * (size - 1)});
  }
}

TEST_CASE("parts are gathered in rank order and summed for their owners, in place or not") {
  const int size = GENERATE(1, 2, 3, 4);
  // The last takes several rounds.
  const std::vector<int64_t> counts = {0, 5, 600'001};
  const auto term = [](int rank, int64_t index) { return static_cast<float>(index % 251 << rank); };
  std::vector<int64_t> wrong(size);
  RunRanks(size, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    for (size_t trial = 0; trial < 2 * counts.size(); ++trial) {
      const int64_t count = counts[trial / 2];
      std::vector<float> all(size * count);
      std::vector<float> apart(count);
      float* own = trial % 2 == 0 ? apart.data() : all.data() + options.rank * count;
      for (int64_t index = 0; index < size * count; ++index) {
        all[index] = term(options.rank, index);
      }
      group->ReduceScatter(all.data(), own, count, nullptr);
      group->AllGather(own, all.data(), count, nullptr);
      for (int64_t index = 0; index < size * count; ++index) {
        wrong[options.rank] += all[index] != term(size, index) - term(0, index);
      }
    }
    rendezvous.Leave();
  });
  CHECK(wrong == std::vector<int64_t>(size));
}

TEST_CASE("a peer that leaves ends a collective") {
  std::promise<void> connected;
  const auto rank = [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    if (options.rank == 1) return connected.get_future().get();
    connected.set_value();
    AllGather(*group, "anyone?");
  };
  CHECK_THROWS_AS(RunRanks(2, rank), PeerError);
}

TEST_CASE("a peer that never comes ends the rendezvous at the deadline") {
  const auto rank = [](const RendezvousOptions& options) {
    if (options.rank == 0) Rendezvous(options).NewGroup();
  };
  CHECK_THROWS_WITH(RunRanks(2, rank, std::chrono::milliseconds(300)),
                    ContainsSubstring("parallel.timeout_seconds"));
}

TEST_CASE("ranks of two attempts do not meet at one address") {
  const auto rank = [](RendezvousOptions options) {
    options.attempt = std::to_string(options.rank);
    Rendezvous(std::move(options)).NewGroup();
  };
  CHECK_THROWS_AS(RunRanks(2, rank, std::chrono::milliseconds(300)), PeerError);
}

TEST_CASE("an address leads to its interface") {
  CHECK(InterfaceOf("127.0.0.1") == "lo");
  CHECK(InterfaceOf("127.0.0.2") == "lo");
  CHECK_THROWS_WITH(InterfaceOf(""), ContainsSubstring("--local-addr"));
}

}  // namespace
}  // namespace tessera
