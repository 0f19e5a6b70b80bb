#include "daemon/rpc/security.h"

#include <fmt/format.h>

#include <stdexcept>

#include "daemon/rpc/address.h"
#include "daemon/rpc/tls_context.h"

namespace tessera {
namespace {

Tokens LoadTokens(const SecurityFlags& flags) {
  const auto read = [](const std::string& path, const char* flag) {
    return path.empty() ? "" : ReadTokenFile(path, flag);
  };
  Tokens tokens = {.read = read(flags.read_token_file, "--read-token-file"),
                   .submit = read(flags.submit_token_file, "--submit-token-file"),
                   .worker = read(flags.worker_token_file, "--worker-token-file")};
  if (tokens.empty()) return tokens;
  if (tokens.submit.empty() || tokens.worker.empty()) {
    throw std::invalid_argument(fmt::format(
        "once there is one token, every call needs one, so no job could run. Add {} FILE.",
        tokens.submit.empty() ? "--submit-token-file" : "--worker-token-file"));
  }
  if (tokens.submit == tokens.worker || tokens.read == tokens.submit ||
      tokens.read == tokens.worker) {
    throw std::invalid_argument(
        "two token files hold the same token, which would have both roles. Give each its own.");
  }
  return tokens;
}

void LoadTls(const SecurityFlags& flags, Security& security) {
  if (flags.tls_cert.empty() && flags.tls_key.empty() && flags.tls_client_ca.empty()) return;
  if (flags.tls_cert.empty() || flags.tls_key.empty()) {
    throw std::invalid_argument("TLS needs both --tls-cert FILE and --tls-key FILE.");
  }
  security.certificate = ReadSecretFile(flags.tls_cert, "--tls-cert");
  security.key = ReadSecretFile(flags.tls_key, "--tls-key");
  CheckKeyPair(security.certificate, security.key, "--tls-cert and --tls-key");
  if (flags.tls_client_ca.empty()) return;
  security.client_authority = ReadSecretFile(flags.tls_client_ca, "--tls-client-ca");
  CheckAuthority(security.client_authority, "--tls-client-ca");
}

}  // namespace

Security LoadSecurity(const SecurityFlags& flags) {
  Security security = {.tokens = LoadTokens(flags),
                       .insecure = flags.insecure,
                       .read_roots = flags.read_roots,
                       .write_roots = flags.write_roots};
  LoadTls(flags, security);
  for (const std::string& host : flags.allowed_hosts) {
    if (host.find_first_of("*/, ") != std::string::npos) {
      throw std::invalid_argument(
          fmt::format("--allow-host {}: give one name, such as train.example.com, and repeat the "
                      "flag for more.",
                      host));
    }
    security.allowed_hosts.push_back(ParseHostPort(host).host);
  }
  return security;
}

void CheckMayListen(const Security& security, const std::string& host, const std::string& flag) {
  const bool lacks_tls = security.certificate.empty();
  const bool lacks_tokens = security.tokens.empty();
  if (IsLoopback(host) || security.insecure || (!lacks_tls && !lacks_tokens)) return;
  throw std::invalid_argument(fmt::format(
      "{} {}: other machines can reach this address, so it needs {}{}{}. If you trust everyone on "
      "the network, say so with --insecure.",
      flag, host, lacks_tls ? "TLS (--tls-cert FILE --tls-key FILE)" : "",
      lacks_tls && lacks_tokens ? " and " : "",
      lacks_tokens ? "tokens (--submit-token-file FILE --worker-token-file FILE)" : ""));
}

}  // namespace tessera
