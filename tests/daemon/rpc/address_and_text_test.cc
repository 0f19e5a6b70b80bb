#include <catch2/catch_test_macros.hpp>
#include <stdexcept>

#include "daemon/rpc/address.h"
#include "proto/message_text.h"

namespace tessera {
namespace {

TEST_CASE("addresses are read and written") {
  for (const char* text : {"127.0.0.1:0", "[::1]:80", "node-3.example:65535"}) {
    CHECK(ToString(ParseHostPort(text)) == text);
  }
  CHECK(ToString(ParseHostPort("127.0.0.1")) == kDefaultCoordinatorAddress);
  for (const char* text : {"", ":80", "a:", "a:-1", "a:65536", "a:8x", "::1", "[::1", "http://a"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(ParseHostPort(text), std::invalid_argument);
  }
  CHECK(IsLoopback("127.1.2.3"));
  CHECK(!IsLoopback("0.0.0.0"));
}

TEST_CASE("error text becomes valid UTF-8 of bounded length") {
  CHECK(ToMessageText("caf\xc3\xa9", 100) == "caf\xc3\xa9");
  CHECK(ToMessageText("caf\xe9 \xff", 100) == "caf\\xe9 \\xff");
  CHECK(ToMessageText("caf\xc3\xa9", 4) == "caf...");
}

}  // namespace
}  // namespace tessera
