#include "pipeline/data/keyed_jagged.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Int64s = std::vector<int64_t>;

TEST_CASE("Lengths and offsets describe the same bags") {
  const Jagged jagged = Jagged::FromLengths(Int64s{2, 0, 1}, {7, 8, 9}, {1, 2, 3});
  CHECK(jagged == Jagged::FromOffsets({0, 2, 2, 3}, {7, 8, 9}, {1, 2, 3}));
  CHECK(jagged.bags() == 3);
  CHECK(Jagged::FromLengths({}, {}).bags() == 0);
}

TEST_CASE("Parts that do not fit together are refused") {
  CHECK_THROWS_WITH(Jagged::FromOffsets({}, {}), ContainsSubstring("start with 0"));
  CHECK_THROWS_WITH(Jagged::FromOffsets({1, 2}, {7, 8}), ContainsSubstring("start with 0"));
  CHECK_THROWS_WITH(Jagged::FromLengths(Int64s{2, -1}, {7}), ContainsSubstring("bag 1"));
  CHECK_THROWS_WITH(Jagged::FromLengths(Int64s{2}, {7}), ContainsSubstring("hold 2 values"));
  CHECK_THROWS_WITH(Jagged::FromOffsets({0, 1}, {7}, {1, 2}), ContainsSubstring("2 weights for 1"));
  CHECK_THROWS_WITH(Jagged::FromLengths(Int64s{std::numeric_limits<int64_t>::max(), 1}, {}),
                    ContainsSubstring("overflows"));
}

TEST_CASE("Keyed features keep their order, and errors name the key") {
  const Jagged one = Jagged::FromOffsets({0, 1}, {7});
  const Jagged other = Jagged::FromOffsets({0, 2}, {8, 9}, {1, 2});
  const KeyedJagged keyed({"user", "item"}, {one, other});
  CHECK(keyed.size() == 2);
  CHECK(keyed.batch_size() == 1);
  CHECK(keyed.keys()[1] == "item");
  CHECK(keyed[1] == other);

  CHECK_THROWS_WITH(KeyedJagged({"a", "a"}, {one, one}), "key \"a\" appears twice");
  CHECK_THROWS_WITH(KeyedJagged({"a", "b"}, {one, Jagged()}),
                    "key \"b\" has 0 bags, but key \"a\" has 1");
  CHECK_THROWS_WITH(KeyedJagged({"a", "b"}, {one, Jagged{.offsets = {0, 3}}}),
                    ContainsSubstring("key \"b\": the bags hold 3 values"));
  CHECK_THROWS_WITH(KeyedJagged({"a"}, {}), "there are 1 keys for 0 features");
}

}  // namespace
}  // namespace tessera
