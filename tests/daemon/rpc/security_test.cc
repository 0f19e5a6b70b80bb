#include "daemon/rpc/security.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stdexcept>

#include "daemon/rpc/credentials.h"
#include "daemon/rpc/method_roles.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

Tokens ThreeTokens() {
  return {.read = NewToken(), .submit = NewToken(), .worker = NewToken()};
}

// One letter each for kAnyone, kRead, kSubmit and kWorker: let in, unknown, or of another role.
std::string Verdicts(const Tokens& tokens, const std::string& header) {
  std::string verdicts;
  for (const Role role : {Role::kAnyone, Role::kRead, Role::kSubmit, Role::kWorker}) {
    const std::optional<Denial> denial = Authorize(tokens, header, role);
    if (denial) {
      verdicts += denial->is_known ? 'r' : 'u';
    } else {
      verdicts += '+';
    }
  }
  return verdicts;
}

TEST_CASE("each token opens its own role, and the submit token also reads") {
  const Tokens tokens = ThreeTokens();
  CHECK(Verdicts(tokens, "Bearer " + tokens.read) == "++rr");
  CHECK(Verdicts(tokens, "Bearer " + tokens.submit) == "+++r");
  CHECK(Verdicts(tokens, "bearer  " + tokens.worker) == "+rr+");
  CHECK(Verdicts({}, "") == "++++");
}

TEST_CASE("nothing else opens anything") {
  Tokens tokens = ThreeTokens();
  tokens.read.clear();
  const std::string& token = tokens.submit;
  for (const std::string& header :
       {std::string(), std::string("Bearer "), token, "Basic " + token, "Bearer " + token + "0",
        "Bearer " + token.substr(1), "Bearer " + token + std::string(1, '\0')}) {
    CHECK(Verdicts(tokens, header) == "+uuu");
  }
  CHECK_FALSE(RoleForMethod("/tessera.v1.JobService/Unlisted"));
  CHECK_FALSE(RoleForMethod(""));
}

TEST_CASE("a token file may have the marks that editors leave, and its errors quote nothing") {
  const ScratchFolder folder;
  const std::string token = NewToken();
  const auto read = [&](const std::string& text) {
    return ReadTokenFile(folder.Write("token", text), "--flag");
  };
  for (const std::string& text : {token, token + "\r\n", "\xEF\xBB\xBF " + token + "\n\n"}) {
    CHECK(read(text) == token);
  }
  const auto refusal = StartsWith("--flag: ");
  const auto quotes = ContainsSubstring(token.substr(0, 15));
  const std::string two_lines = token + "\n" + token;
  for (const std::string& text : {std::string(), std::string("\n"), token.substr(0, 15), two_lines,
                                  "\xFF\xFE" + token, token + '\0'}) {
    CHECK_THROWS_WITH(read(text), refusal && !quotes);
  }
  CHECK_THROWS_WITH(ReadTokenFile(folder.path() / token, "--flag"), refusal && !quotes);
  CHECK_THROWS_WITH(ReadTokenFile(folder.path(), "--flag"), ContainsSubstring("Is a directory"));
}

TEST_CASE("flags that could not work together are refused") {
  const ScratchFolder folder;
  const std::string one = folder.Write("one", NewToken());
  const std::string two = folder.Write("two", NewToken());
  CHECK(LoadSecurity({.submit_token_file = one, .worker_token_file = two}).tokens.read.empty());
  CHECK_THROWS_WITH(LoadSecurity({.submit_token_file = one}),
                    ContainsSubstring("Add --worker-token-file"));
  CHECK_THROWS_WITH(LoadSecurity({.read_token_file = one}),
                    ContainsSubstring("Add --submit-token-file"));
  CHECK_THROWS_WITH(
      LoadSecurity({.read_token_file = one, .submit_token_file = one, .worker_token_file = two}),
      ContainsSubstring("the same token"));
  CHECK_THROWS_WITH(LoadSecurity({.tls_client_ca = one}), ContainsSubstring("needs both"));
  CHECK_THROWS_WITH(LoadSecurity({.tls_cert = one, .tls_key = two}),
                    ContainsSubstring("there is no certificate"));
  CHECK_THROWS_WITH(LoadSecurity({.allowed_hosts = {"*"}}), ContainsSubstring("give one name"));
}

TEST_CASE("beyond loopback a server needs TLS and tokens, or the word insecure") {
  for (const char* host : {"127.0.0.1", "127.8.8.8", "::1", "localhost"}) {
    CHECK_NOTHROW(CheckMayListen({}, host, "--listen"));
  }
  for (const char* host :
       {"0.0.0.0", "::", "192.0.2.1", "127.0.0.1.example", "localhost.example"}) {
    CHECK_THROWS_WITH(CheckMayListen({.tokens = ThreeTokens()}, host, "--listen"),
                      ContainsSubstring("needs TLS (") && !ContainsSubstring("tokens"));
    CHECK_THROWS_WITH(CheckMayListen({.certificate = "pem"}, host, "--listen"),
                      ContainsSubstring("needs tokens ("));
    CHECK_NOTHROW(CheckMayListen({.tokens = ThreeTokens(), .certificate = "pem"}, host, "--http"));
    CHECK_NOTHROW(CheckMayListen({.insecure = true}, host, "--listen"));
  }
}

TEST_CASE("a token leaves the machine in the clear only on request") {
  CHECK_THROWS_AS(CheckTokenIsProtected({.token = "t"}, "192.0.2.1"), std::invalid_argument);
  CHECK_NOTHROW(CheckTokenIsProtected({.token = "t"}, "127.0.0.1"));
  CHECK_NOTHROW(CheckTokenIsProtected({}, "192.0.2.1"));
  CHECK_NOTHROW(CheckTokenIsProtected({.token = "t", .authority = "pem"}, "192.0.2.1"));
  CHECK_NOTHROW(CheckTokenIsProtected({.token = "t", .insecure = true}, "192.0.2.1"));
}

TEST_CASE("a private coordinator's workers get its token, and none of the user's credentials") {
  const PrivateTokens secrets;
  CHECK(secrets.tokens().submit != PrivateTokens().tokens().submit);
  std::map<std::string, std::string> environment = {{"TESSERA_TLS_CA", "/ca"}, {"HOME", "/home"}};
  secrets.GiveToWorker(environment);
  CHECK(environment.size() == 2);
  CHECK(ReadTokenFile(environment.at("TESSERA_WORKER_TOKEN_FILE"), "") == secrets.tokens().worker);
}

}  // namespace
}  // namespace tessera
